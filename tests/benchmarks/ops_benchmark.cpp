// What the embedded ops add to a model's latency: ops_benchmark MODEL INPUTS. Both arms are
// planned, and they alternate request by request in one process.

#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <chrono>
#include <fstream>
#include <iostream>

#include "support/modules.h"

namespace {

template <class Request>
double seconds_of(Request request) {
  const auto start = std::chrono::steady_clock::now();
  request();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) {
  using namespace memplan::test;
  if (argc != 3) return 2;
  const c10::NoGradGuard no_gradients;
  std::ifstream file(argv[2], std::ios::binary);
  const std::vector<char> saved(std::istreambuf_iterator<char>(file), {});
  const Arguments inputs = torch::jit::pickle_load(saved).toTuple()->elements().vec();
  // Fresh copies each time, because where the weights lie matters as much as the ops do.
  std::vector<double> medians;
  for (int copy = 0; copy < 9; ++copy) {
    auto plain = torch::jit::load(argv[1]).clone();
    auto embedded = memplan::embed(plain, {inputs});
    memplan::ModelMemory memory;
    warm_up(memory, plain, inputs);
    std::vector<double> ratios(1000);
    for (double& ratio : ratios) {
      ratio = seconds_of([&] { forward(embedded, inputs); });
      ratio /= seconds_of([&] { serve(memory, plain, inputs); });
    }
    std::ranges::sort(ratios);
    medians.push_back(ratios[ratios.size() / 2]);
  }
  std::ranges::sort(medians);
  std::cout << "latency with the ops / without: " << medians[medians.size() / 2] << " (from "
            << medians.front() << " to " << medians.back() << " over 9 copies)\n";
}
