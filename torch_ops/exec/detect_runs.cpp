// Opens a run around each outermost TorchScript call of a program that knows nothing of memplan.

#include <ATen/core/class_type.h>
#include <ATen/record_function.h>
#include <pthread.h>

#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "exec_report.h"
#include "memplan/error.h"
#include "memplan/model_memory.h"

namespace memplan::detail {
namespace {

constexpr std::size_t max_models = 256;

struct Model {
  Model(std::string its_name, const c10::ClassTypePtr& its_type)
      : name(std::move(its_name)), type(its_type), is_method(its_type) {}

  void report() const {
    const nlohmann::json line = {{"name", name},
                                 {"stats", nlohmann::json::parse(memory.stats().to_json())}};
    report_to_exec(exec_model, line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }

  std::string name;
  // Not the module itself: even a weak reference would keep its weights. A new module at an old
  // one's address meets a wrong plan, which replay survives and replaces.
  std::weak_ptr<c10::ClassType> type;
  bool is_method;
  ModelMemory memory;
};

class Models {
 public:
  /// `module` is null for a free function. The result is null past max_models.
  std::shared_ptr<Model> find(const c10::intrusive_ptr<c10::ivalue::Object>& module,
                              const std::string& function) {
    const Key key(module.get(), function);
    {
      const std::lock_guard guard(mutex_);
      if (const auto found = models_.find(key); found != models_.end()) return found->second;
    }
    report_and_drop([](const Model& model) { return model.is_method && model.type.expired(); });
    const auto fresh =
        std::make_shared<Model>(module ? module->type()->name()->name() + "." + function : function,
                                module ? module->type() : nullptr);
    const std::lock_guard guard(mutex_);
    return models_.size() < max_models ? models_.try_emplace(key, fresh).first->second : nullptr;
  }

  template <class Predicate>
  void report_and_drop(Predicate is_done) {
    std::vector<std::shared_ptr<Model>> done;  // Reported and destroyed outside the lock.
    {
      const std::lock_guard guard(mutex_);
      std::erase_if(models_, [&](const auto& entry) {
        return is_done(*entry.second) && done.emplace_back(entry.second);
      });
    }
    for (const auto& model : done) model->report();
  }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  using Key = std::pair<const void*, std::string>;

  std::mutex mutex_;
  std::map<Key, std::shared_ptr<Model>> models_;
};

Models& models() {
  static Models& models = *new Models;  // Never destroyed: other threads may outlast exit().
  return models;
}

// Trivial, so that a call from a late destructor can still read it.
constinit thread_local bool thread_is_exiting = false;

// Shared and weak, because a call that waits for a forked task may end on another thread.
thread_local struct OpenRun {
  ~OpenRun() { thread_is_exiting = true; }

  std::weak_ptr<Run> run;
} open_on_this_thread;

struct Call : at::ObserverContext {
  std::shared_ptr<Run> run;
};

std::unique_ptr<at::ObserverContext> on_call(const at::RecordFunction& function) {
  if (thread_is_exiting) return nullptr;
  const std::string name = function.name();
  // Loading calls __setstate__, and "<forked function>" belongs to its caller's model.
  if (!open_on_this_thread.run.expired() || name.starts_with("__") || name.starts_with('<')) {
    return nullptr;
  }
  Inputs inputs(function.inputs().data(), function.inputs().size());
  c10::intrusive_ptr<c10::ivalue::Object> module;
  if (!inputs.empty() && inputs[0].isObject()) {
    module = inputs[0].toObject();
    inputs = inputs.slice(1);
  }
  const auto model = models().find(module, name);
  if (!model) return nullptr;
  auto call = std::make_unique<Call>();
  // LibTorch drops what a callback throws.
  call->run = std::make_shared<Run>(run_that_fails_later(model->memory, inputs));
  open_on_this_thread.run = call->run;
  return call;
}

void report_at_exit() {
  models().report_and_drop([](const Model& /*model*/) { return true; });
  report_to_exec(exec_finished);
}

}  // namespace

extern "C" MEMPLAN_API void memplan_detect_runs() {
  try {
    // This checks the variables, and installs the allocator before the program starts threads.
    if (!ModelMemory().options().enabled)
      return report_to_exec(exec_refused, "MEMPLAN_ENABLED is off");
  } catch (const Error& error) {
    return report_to_exec(exec_refused, error.what());
  }
  at::addGlobalCallback(at::RecordFunctionCallback(on_call).needsInputs(true).scopes(
      {at::RecordScope::TORCHSCRIPT_FUNCTION}));
  pthread_atfork([] { models().lock(); }, [] { models().unlock(); }, [] { models().unlock(); });
  std::atexit(report_at_exit);
  report_to_exec(exec_attached);
}

}  // namespace memplan::detail
