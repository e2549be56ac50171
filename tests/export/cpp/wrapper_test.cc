// Uses the HH run's header as an analysis would. Prints one prediction, which the test compares with Python's.
#include <atomic>
#include <iostream>
#include <thread>

#include "model.h"

#define REQUIRE(condition) \
  if (!(condition)) return std::cerr << "failed: " #condition "\n", 1

template <class Call>
bool throwsInvalidArgument(Call call) {
  try {
    call();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

int main(int, char** argv) {
  const hh_wwgg::Model model(argv[1]);
  const std::vector<hh_wwgg::Jet> jets{
      {29, -0.6f, 2.7f, 5, 0}, {-999, 0, 0, 0, 0}, {99, 0.3f, 1.5f, 9, 0}, {59, -0.2f, 2.3f, 6, 0}, {20, -0.2f, 2.8f, 3, 0}};
  const std::vector<hh_wwgg::Photon> photons{{141, 0.7f, -1}, {43, 2.1f, -1.7f}};
  const auto result = model(jets, photons);
  std::cout << result.w1_q1 << " " << result.w1_q2 << " " << result.w2_q1 << " " << result.w2_q2 << " " << result.probability;

  REQUIRE(model({}, {}).w1_q1 == -1);
  REQUIRE(model.run({{{0, 4, 5}, {}}, {{0, 2, 3}, {}}}).probability.values.empty());
  auto inputs = hh_wwgg::pack(jets, photons);
  inputs.jets.shape = {1, 25, 1};
  REQUIRE(throwsInvalidArgument([&] { model.run(inputs); }));
  inputs.jets.shape = {1, 6, 5};
  REQUIRE(throwsInvalidArgument([&] { model.run(inputs); }));
  inputs.jets.shape = {5, 1, 5};
  REQUIRE(throwsInvalidArgument([&] { model.run(inputs); }));
  REQUIRE(throwsInvalidArgument([&] { hh_wwgg::Model{argv[2]}; }));  // another model's graph

  std::atomic<int> mismatchCount{0};
  std::vector<std::thread> threads;
  for (std::size_t thread = 0; thread < 6; ++thread)
    threads.emplace_back([&, thread] {
      auto paddedJets = jets;
      paddedJets.insert(paddedJets.begin(), thread, hh_wwgg::Jet{});
      for (int call = 0; call < 300; ++call) mismatchCount += model(paddedJets, photons).w2_q2 != result.w2_q2 + int(thread);
    });
  for (auto& thread : threads) thread.join();
  REQUIRE(mismatchCount == 0);
}
