// Prints the µs per event of a model with one input. Arguments: the graph, a file of float32 values, and their shape.
#include <chrono>
#include <fstream>
#include <iostream>

#define JETWRIGHT_NAMESPACE timed
#include "model.h"

int main(int argc, char** argv) {
  jetwright::Tensor<float> input;
  for (int index = 3; index < argc; ++index) input.shape.push_back(std::stol(argv[index]));
  input.values.resize(std::filesystem::file_size(argv[2]) / sizeof(float));
  std::ifstream(argv[2], std::ios::binary).read(reinterpret_cast<char*>(input.values.data()), input.values.size() * sizeof(float));

  const timed::Model model(argv[1]);
  const timed::Inputs inputs{input};
  std::vector<double> durations;
  for (double total = 0; total < 1e6; total += durations.back()) {
    const auto start = std::chrono::steady_clock::now();
    model.run(inputs);
    durations.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(durations.begin(), durations.end());
  std::cout << durations[durations.size() / 2] / input.shape[0] << "\n";
}
