// Opens a run around each outermost TorchScript call of a program that knows nothing of memplan.

#include <ATen/core/class_type.h>
#include <ATen/record_function.h>
#include <pthread.h>

#include "detected_models.h"
#include "memplan/bindings.h"
#include "memplan/error.h"
#include "memplan/exec_report.h"
#include "memplan/hooks.h"
#include "script_classes.h"

namespace memplan::detail {
namespace {

DetectedModels& models() {
  static auto& models = *new DetectedModels;  // Never destroyed: other threads may outlast exit().
  return models;
}

struct Call : at::ObserverContext {
  Run run;
};

// Loading calls __setstate__, "<forked function>" belongs to its caller's model, and compiling
// evaluates default arguments in a function of its own.
bool is_a_request(std::string_view function, Inputs inputs) {
  return !function.starts_with("__") && !function.starts_with('<') &&
         !(function == "defaults" && inputs.empty());
}

std::unique_ptr<at::ObserverContext> on_call(const at::RecordFunction& function) {
  Inputs inputs(function.inputs().data(), function.inputs().size());
  if (thread_has_run() || !is_a_request(function.name(), inputs)) return nullptr;
  c10::intrusive_ptr<c10::ivalue::Object> module;
  if (!inputs.empty() && inputs[0].isObject()) {
    module = inputs[0].toObject();
    inputs = inputs.slice(1);
    if (module->type()->hasAttribute(memory_attribute) &&
        function.name() == std::string_view("forward")) {
      return nullptr;
    }
  }
  // The sign is not the module itself: even a weak reference would keep its weights. A new module
  // at an old one's address meets a wrong plan, which replay survives and replaces.
  const auto describe = [&]() -> DetectedModels::Description {
    if (!module) return {function.name()};
    return {module->type()->name()->name() + "." + function.name(), module->type()};
  };
  auto call = std::make_unique<Call>();
  // LibTorch drops what a callback throws.
  call->run =
      run_that_fails_later(*models().find({module.get(), function.name()}, describe), inputs);
  return call;
}

bool start_detecting() {
  try {
    // This checks the variables, and installs the allocator before the program starts threads.
    if (!set_up_program()) throw Error("MEMPLAN_ENABLED is off");
  } catch (const Error& error) {
    report_to_exec(exec_refused, error.what());
    return false;
  }
  at::addGlobalCallback(at::RecordFunctionCallback(on_call).needsInputs(true).scopes(
      {at::RecordScope::TORCHSCRIPT_FUNCTION}));
  pthread_atfork([] { models().lock(); }, [] { models().unlock(); }, [] { models().unlock(); });
  report_to_exec(exec_attached);
  return true;
}

}  // namespace

// Installing the allocator may call this again, through the preloaded library.
bool detect_runs() {
  static constinit std::atomic<bool> has_started{false};
  static constinit std::atomic<bool> is_detecting{false};
  if (!has_started.exchange(true)) is_detecting = start_detecting();
  return is_detecting;
}

std::shared_ptr<ModelMemory> detected_memory(const void* address,
                                             const std::function<std::string()>& name) {
  return models().find({address, {}}, [&] { return DetectedModels::Description{name()}; });
}

void forget_detected(const void* address) {
  models().forget({address, {}});
}

}  // namespace memplan::detail
