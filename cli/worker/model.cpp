#include "worker/model.h"

#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>

#include <boost/algorithm/string/trim.hpp>
#include <fstream>
#include <regex>

#include "memplan/error.h"
#include "memplan/torch_compat.h"

#if MEMPLAN_HAS_STATIC_RUNTIME
#include <torch/csrc/jit/runtime/static/impl.h>
#endif
#if MEMPLAN_HAS_AOTI_PACKAGES
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#endif

namespace memplan::cli {
namespace {

// Static Runtime shares one prepared module, and needs a runtime for each thread. It is prepared on
// first use, so that its memory counts as the arm's and not as the loaded model's.
std::function<Forward()> static_runtime_for([[maybe_unused]] const torch::jit::Module& module) {
#if MEMPLAN_HAS_STATIC_RUNTIME
  return [module, prepared = std::shared_ptr<torch::jit::StaticModule>()]() mutable {
    const bool is_frozen = !module.hasattr("training");
    if (!prepared) prepared = std::make_shared<torch::jit::StaticModule>(module, is_frozen);
    return [prepared, runtime = std::make_shared<torch::jit::StaticRuntime>(*prepared)](
               const Arguments& inputs) { return (*runtime)(inputs, {}); };
  };
#else
  throw Error("this LibTorch has no Static Runtime");
#endif
}

Model load_script(const Job& job) {
  torch::jit::Module module = torch::jit::load(job.model);
  if (!module.find_method("forward")) throw Error("it has no forward method");
  const bool is_frozen = !module.hasattr("training");
  if (!is_frozen) module.eval();
  if (job.optimize != "none" && !is_frozen) module = torch::jit::freeze(module);
  if (job.optimize == "inference") module = torch::jit::optimize_for_inference(module);
  Forward forward = [module](const Arguments& inputs) mutable { return module.forward(inputs); };
  const std::vector<c10::Argument> all =
      module.get_method("forward").function().getSchema().arguments();
  return {job.use_static_runtime ? static_runtime_for(module) : [forward] { return forward; },
          module,
          module.type()->name()->name(),
          {all.begin() + 1, all.end()}};
}

// Only TorchScript's archives have constants. Older files of torch.save are bare pickles.
bool was_pickled(const std::string& path, const std::exception& error) {
  constexpr int pickle_start = 0x80;
  return std::string_view(error.what()).find("constants.pkl") != std::string_view::npos ||
         std::ifstream(path).get() == pickle_start;
}

Model load_package(const Job& job) {
  if (job.use_static_runtime || job.optimize != "none") {
    throw Error("--optimize and Static Runtime need a TorchScript model");
  }
#if MEMPLAN_HAS_AOTI_PACKAGES
  const auto loader = std::make_shared<torch::inductor::AOTIModelPackageLoader>(job.model, "model",
                                                                                false, job.workers);
  Forward forward = [loader](const Arguments& inputs) {
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& input : inputs) tensors.push_back(input.toTensor());
    return c10::IValue(loader->run(tensors));
  };
  return {[forward] { return forward; }};
#else
  throw Error(".pt2 packages need LibTorch 2.8 or later, and this is " TORCH_VERSION);
#endif
}

}  // namespace

Model load_model(const Job& job) {
  if (!std::filesystem::is_regular_file(job.model) || !std::ifstream(job.model)) {
    throw Error("cannot read the model " + job.model + ": no such readable file");
  }
  for (const std::string& library : job.libraries) {
    if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) throw Error(dlerror());
  }
  const bool is_package = job.model.ends_with(".pt2");
  try {
    return is_package ? load_package(job) : load_script(job);
  } catch (const std::exception& error) {
    if (!is_package && was_pickled(job.model, error)) {
      throw Error("cannot load " + job.model +
                  " as a TorchScript model: torch.save wrote it. For " +
                  "an eager model, give file.py:function, where the function returns the module");
    }
    throw Error("cannot load " + job.model + " as " +
                (is_package ? "an AOTInductor package: " : "a TorchScript model: ") +
                cause_of(error));
  }
}

std::string cause_of(const std::exception& error) {
  const auto* const own = dynamic_cast<const c10::Error*>(&error);
  std::string message = own != nullptr ? own->what_without_backtrace() : error.what();
  message = boost::trim_copy(message.substr(0, message.find("\nException raised from")));
  // The interpreter puts a traceback first, and then the exception's class and the cause.
  static const std::regex marker(R"(\n[\w.]*(Error|Exception): )");
  if (std::smatch found; std::regex_search(message, found, marker)) message = found.suffix();
  return message.substr(0, message.find('\n'));
}

}  // namespace memplan::cli
