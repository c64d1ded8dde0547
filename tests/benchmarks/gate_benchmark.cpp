// What a memory limit adds to a run that need not wait. The two take turns, in batches.

#include <ATen/ops/empty.h>
#include <memplan/model_memory.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

// A pause leaves the caches cold, as a real request does.
double time_of_a_run(const memplan::Options& options, Microseconds pause, int runs) {
  memplan::ModelMemory memory(options);
  const std::vector<c10::IValue> inputs = {at::empty({1, 3, 224, 224})};
  const auto request = [&] {
    const auto run = memory.run(inputs);
    at::empty({1 << 16});
  };
  for (int count = 0; count < 4; ++count, memory.wait_for_plans()) request();
  Microseconds total{0};
  for (int count = 0; count < runs; ++count) {
    std::this_thread::sleep_for(pause);
    const auto start = std::chrono::steady_clock::now();
    request();
    total += std::chrono::steady_clock::now() - start;
  }
  return total.count() / runs;
}

void compare(const char* title, Microseconds pause, int runs) {
  constexpr std::size_t rounds = 21;
  std::vector<double> added(rounds);
  for (double& each : added) {
    each = time_of_a_run({.memory_limit = "90%"}, pause, runs) - time_of_a_run({}, pause, runs);
  }
  std::ranges::sort(added);
  std::cout << title << ": a limit adds " << added[rounds / 2] << " us (quartiles "
            << added[rounds / 4] << " and " << added[3 * rounds / 4] << ")\n";
}

}  // namespace

int main() {
  compare("one run after another", Microseconds(0), 20'000);
  compare("with 3 ms between runs", Microseconds(3000), 30);
}
