// A small service: it warms up or reloads its plans, serves from several threads, and saves them.
// serve IMAGE_MODEL PLANS

#include <ATen/ops/rand.h>
#include <memplan/memplan.h>
#include <torch/csrc/jit/serialization/import.h>

#include <filesystem>
#include <iostream>
#include <thread>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: serve IMAGE_MODEL PLANS\n";
    return 2;
  }
  const std::filesystem::path plans = argv[2];
  torch::jit::Module module = torch::jit::load(argv[1]);
  memplan::ModelMemory memory;

  const auto handle = [&](std::int64_t side) {
    const c10::InferenceMode no_gradients;
    const std::vector<c10::IValue> inputs = {at::rand({1, 3, side, side})};
    const auto run = memory.run(inputs);
    return module.forward(inputs);
  };

  if (!std::filesystem::exists(plans) || memory.load(plans).loaded == 0) {
    for (int request = 0; request < 3; ++request) handle(128);  // The largest shape.
    memory.wait_for_plans();
  }

  std::vector<std::jthread> workers(4);
  for (auto& worker : workers) {
    worker = std::jthread([&] {
      for (int request = 0; request < 20; ++request) handle(128 - 16 * (request % 3));
    });
  }
  workers.clear();

  memory.save(plans);
  const memplan::Stats stats = memory.stats();
  std::cout << stats.runs_replayed << " of " << stats.runs << " runs replayed\n";
}
