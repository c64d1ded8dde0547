#include "worker/model.h"

#include <dlfcn.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <boost/algorithm/string/trim.hpp>
#include <fstream>
#include <sstream>

#include "memplan/embed.h"
#include "memplan/error.h"
#include "memplan/torch_compat.h"
#include "whole_file.h"

#if MEMPLAN_HAS_STATIC_RUNTIME
#include <torch/csrc/jit/runtime/static/impl.h>
#endif
#if MEMPLAN_HAS_AOTI_PACKAGES
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#endif

namespace memplan::cli {
namespace {

constexpr std::uint64_t max_inputs_file_bytes = std::uint64_t{4} << 30;

// Static Runtime shares one prepared module, and needs a runtime for each thread.
std::function<Model::Forward()> static_runtime_for(
    [[maybe_unused]] const torch::jit::Module& module) {
#if MEMPLAN_HAS_STATIC_RUNTIME
  const auto prepared =
      std::make_shared<torch::jit::StaticModule>(module, !module.hasattr("training"));
  return [prepared] {
    return [runtime = std::make_shared<torch::jit::StaticRuntime>(*prepared)](
               const Arguments& inputs) { return (*runtime)(inputs, {}); };
  };
#else
  throw Error("this LibTorch has no Static Runtime");
#endif
}

class ScriptModel final : public Model {
 public:
  explicit ScriptModel(const Job& job)
      : module_(torch::jit::load(job.model)), use_static_runtime_(job.use_static_runtime) {
    if (!module_.find_method("forward")) throw Error("it has no forward method");
    const bool frozen = !module_.hasattr("training");
    if (!frozen) module_.eval();
    if (job.optimize != "none" && !frozen) module_ = torch::jit::freeze(module_);
    if (job.optimize == "inference") module_ = torch::jit::optimize_for_inference(module_);
  }

  std::string name() const override { return module_.type()->name()->name(); }

  Forward make_forward() override {
    if (!use_static_runtime_)
      return [this](const Arguments& inputs) { return module_.forward(inputs); };
    if (!make_static_forward_) make_static_forward_ = static_runtime_for(module_);
    return make_static_forward_();
  }

  std::vector<c10::Argument> parameters() const override {
    const auto& all = module_.get_method("forward").function().getSchema().arguments();
    return {all.begin() + 1, all.end()};
  }

  std::shared_ptr<ModelMemory> own_memory() const override { return embedded_memory(module_); }

  std::pair<std::string, Stats> embed(const std::vector<Arguments>& samples) override {
    const torch::jit::Module embedded = memplan::embed(module_, samples);
    std::ostringstream content;
    embedded.save(content);
    return {std::move(content).str(), embedded_memory(embedded)->stats()};
  }

 private:
  torch::jit::Module module_;
  bool use_static_runtime_;
  std::function<Forward()> make_static_forward_;
};

#if MEMPLAN_HAS_AOTI_PACKAGES
class PackagedModel final : public Model {
 public:
  explicit PackagedModel(const Job& job) : loader_(job.model, "model", false, job.workers) {}

  Forward make_forward() override {
    return [this](const Arguments& inputs) {
      std::vector<at::Tensor> tensors;
      for (const c10::IValue& input : inputs) tensors.push_back(input.toTensor());
      return c10::IValue(loader_.run(tensors));
    };
  }

  std::pair<std::string, Stats> embed(const std::vector<Arguments>& /*samples*/) override {
    throw Error("only a TorchScript model can carry a plan. Serve a .pt2 package with ModelMemory");
  }

 private:
  torch::inductor::AOTIModelPackageLoader loader_;
};
#endif

// Only TorchScript's archives have constants. Older files of torch.save are bare pickles.
bool was_pickled(const std::string& path, const std::exception& error) {
  constexpr int pickle_start = 0x80;
  return std::string_view(error.what()).find("constants.pkl") != std::string_view::npos ||
         std::ifstream(path).get() == pickle_start;
}

std::unique_ptr<Model> load_package(const Job& job) {
  if (job.use_static_runtime || job.optimize != "none") {
    throw Error("--optimize and Static Runtime need a TorchScript model");
  }
#if MEMPLAN_HAS_AOTI_PACKAGES
  return std::make_unique<PackagedModel>(job);
#else
  throw Error(".pt2 packages need LibTorch 2.8 or later, and this is " TORCH_VERSION);
#endif
}

}  // namespace

std::unique_ptr<Model> load_model(const Job& job) {
  if (!std::filesystem::is_regular_file(job.model) || !std::ifstream(job.model)) {
    throw Error("cannot read the model " + job.model + ": no such readable file");
  }
  for (const std::string& library : job.libraries) {
    if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) throw Error(dlerror());
  }
  const bool is_package = job.model.ends_with(".pt2");
  try {
    return is_package ? load_package(job) : std::make_unique<ScriptModel>(job);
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

c10::IValue load_saved_object(const std::string& path) {
  const std::string content = read_whole_file(path, max_inputs_file_bytes);
  try {
    return torch::jit::pickle_load(std::vector<char>(content.begin(), content.end()));
  } catch (const std::exception& error) {
    throw Error("cannot load " + path + " as inputs saved by torch.save. It may hold tensors, " +
                "numbers, tuples, lists and plain dicts: " + cause_of(error));
  }
}

std::string cause_of(const std::exception& error) {
  const auto* const own = dynamic_cast<const c10::Error*>(&error);
  std::string message = own != nullptr ? own->what_without_backtrace() : error.what();
  message = boost::trim_copy(message.substr(0, message.find("\nException raised from")));
  // The interpreter puts a traceback first, and the cause after it.
  constexpr std::string_view marker = "\nRuntimeError: ";
  if (const std::size_t cause = message.rfind(marker); cause != std::string::npos) {
    message.erase(0, cause + marker.size());
  }
  return message.substr(0, message.find('\n'));
}

}  // namespace memplan::cli
