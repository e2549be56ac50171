// Times model.h of a ttbar run against a direct ONNX Runtime call. Prints four numbers for wrapper.py.
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <thread>

#include "model.h"

template <class Call>
double measureSeconds(int callCount, Call call) {
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < callCount; ++index) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double computeMedian(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double readResidentMegabytes() {
  long totalPages = 0;
  long residentPages = 0;
  std::ifstream("/proc/self/statm") >> totalPages >> residentPages;
  return residentPages * sysconf(_SC_PAGESIZE) / 1e6;
}

int main(int, char** argv) {
  const std::vector<ttbar::Jet> jets{{120, 0.3f, 0.1f, 15, 1}, {95, -0.8f, 2.9f, 11, 0}, {80, 0.9f, -0.7f, 9, 0},
                                     {64, -0.2f, -2.6f, 8, 1}, {51, 1.2f, 0.8f, 7, 0},   {40, -1.4f, 2.0f, 6, 0},
                                     {28, 2.1f, -1.5f, 4, 0}};
  const ttbar::Model model(argv[1]);
  const auto callWrapper = [&] { model(jets); };

  // The direct call reuses its input tensor, and does not read its outputs.
  Ort::Env env(ORT_LOGGING_LEVEL_ERROR, "direct");
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session(env, argv[1], options);
  auto packed = ttbar::pack(jets).jets;
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor(memory, packed.values.data(), packed.values.size(), packed.shape.data(), 3);
  const Ort::RunOptions runOptions{nullptr};
  const auto callSession = [&] {
    session.Run(runOptions, ttbar::inputNames.data(), &input, 1, ttbar::outputNames.data(), 2);
  };

  std::vector<double> latencies, overheads, speedUps;
  for (int round = 0; round < 101; ++round) {
    latencies.push_back(measureSeconds(200, callWrapper) / 200);
    overheads.push_back(latencies.back() * 200 / measureSeconds(200, callSession) - 1);
  }
  for (int round = 0; round < 21; ++round) {
    const double serialSeconds = measureSeconds(2000, callWrapper);
    const double parallelSeconds = measureSeconds(1, [&] {
      std::thread worker([&] { measureSeconds(2000, callWrapper); });
      measureSeconds(2000, callWrapper);
      worker.join();
    });
    speedUps.push_back(2 * serialSeconds / parallelSeconds);
  }
  const double initialMegabytes = readResidentMegabytes();
  measureSeconds(1000000, callWrapper);
  std::cout << 1e6 * computeMedian(latencies) << " " << 100 * computeMedian(overheads) << " "
            << computeMedian(speedUps) << " " << readResidentMegabytes() - initialMegabytes << "\n";
}
