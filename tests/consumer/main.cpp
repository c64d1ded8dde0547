// Loads a model and serves it: consumer MODEL INPUTS [REQUESTS]. With USE_MEMPLAN it opens the runs
// itself. Without, it knows nothing of memplan, as under `memplan exec` or with an embedded plan.

#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>
#include <iterator>

#ifdef USE_MEMPLAN
#include <memplan/memplan.h>
#endif

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const c10::NoGradGuard no_gradients;
  torch::jit::Module module = torch::jit::load(argv[1]);
  std::ifstream file(argv[2], std::ios::binary);
  const std::vector<char> saved(std::istreambuf_iterator<char>(file), {});
  const auto inputs = torch::jit::pickle_load(saved).toTuple()->elements().vec();
#ifdef USE_MEMPLAN
  memplan::ModelMemory memory;
#endif
  // Enough that warm-up is a small share, even if a busy machine delays the planning thread.
  const int requests = argc > 3 ? std::stoi(argv[3]) : 5000;
  for (int request = 0; request < requests; ++request) {
#ifdef USE_MEMPLAN
    memory.wait_for_plans();
    const auto run = memory.run(inputs);
#endif
    const at::Tensor output = module.forward(inputs).toTensor().contiguous();
    std::cout << std::hash<std::string_view>()(
                     {static_cast<const char*>(output.data_ptr()), output.nbytes()})
              << '\n';
  }
#ifdef USE_MEMPLAN
  std::cerr << memory.stats().to_json() << '\n';
#endif
}
