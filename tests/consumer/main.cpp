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

namespace {

bool print_hash(const c10::IValue& value) {
  if (!value.isTensor()) return false;
  const at::Tensor tensor = value.toTensor().contiguous();
  const std::string_view bytes(static_cast<const char*>(tensor.data_ptr()), tensor.nbytes());
  std::cout << std::hash<std::string_view>()(bytes) << '\n';
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const c10::NoGradGuard no_gradients;
  torch::jit::Module module = torch::jit::load(argv[1]);
  std::ifstream file(argv[2], std::ios::binary);
  const std::vector<char> saved(std::istreambuf_iterator<char>(file), {});
  const auto inputs = torch::jit::pickle_load(saved).toTuple()->elements().vec();
  for (const c10::IValue& input : inputs) {  // A pickle's lists have no type.
    if (input.isList()) input.toList().unsafeSetElementType(c10::TensorType::get());
  }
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
    module.forward(inputs).visit(print_hash);
  }
#ifdef USE_MEMPLAN
  std::cerr << memory.stats().to_json() << '\n';
#endif
}
