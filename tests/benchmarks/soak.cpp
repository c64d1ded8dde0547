// 1,000,000 requests with random shapes on 64 threads. Prints the resident memory of each tenth.

#include <unistd.h>

#include <fstream>
#include <iostream>
#include <random>
#include <thread>

#include "support/modules.h"

namespace {

double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize() / 1e6;
}

}  // namespace

int main() {
  using namespace memplan::test;
  constexpr int requests = 1'000'000;
  auto module = script(three_steps);
  memplan::ModelMemory memory;
  const at::Tensor rows = at::randn({128, 64});
  std::atomic<int> taken = 0;
  std::array<std::atomic<double>, 10> sums{};
  std::vector<std::jthread> threads(64);
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int request = 0; (request = taken++) < requests;) {
        serve(memory, module, {rows.narrow(0, 0, 1 + random() % 128)});
        if (request % 1000 == 0) sums[request / (requests / 10)] += resident_megabytes();
      }
    });
  }
  threads.clear();
  std::cout << "mean RSS of each tenth, MB:";
  for (const auto& sum : sums) std::cout << ' ' << sum / 100;
  std::cout << "\nlast tenth / second tenth: " << sums[9] / sums[1]
            << "\nplanned share: " << planned_since({}, memory)
            << "\nwaits: " << memory.stats().waits << '\n';
  std::this_thread::sleep_for(std::chrono::duration<double>(memory.options().idle_seconds + 1));
  std::cout << "pool bytes after idling: " << memory.stats().pool_bytes << '\n';
}
