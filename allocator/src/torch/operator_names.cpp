#include "operator_names.h"

#include <ATen/record_function.h>

#include <array>
#include <cstring>

#include "memplan/hooks.h"
#include "operator_results.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// Trivial, because the callbacks also run on the threads of forked tasks, at any time.
struct Outermost {
  const at::RecordFunction* call;  // Only compared, never followed.
  std::uint64_t count;
  std::array<char, 64> name;
  OperatorResults* results;  // Of the innermost traced run.
};
constinit thread_local Outermost outermost{};

// Relaxed: neither publishes data.
constinit std::atomic<std::uint64_t> calls_in_forked_tasks{0};
constinit std::atomic<std::string (*)()> module_namer{nullptr};

std::unique_ptr<at::ObserverContext> on_enter(const at::RecordFunction& call) {
  if (outermost.call == nullptr) {
    outermost.call = &call;
    ++outermost.count;
    std::strncpy(outermost.name.data(), call.name(), outermost.name.size() - 1);
    if (innermost_run == nullptr) calls_in_forked_tasks.fetch_add(1, std::memory_order_relaxed);
  }
  return nullptr;
}

void on_exit(const at::RecordFunction& call, at::ObserverContext* /*unused*/) {
  const bool is_outermost = outermost.call == &call;
  if (outermost.results != nullptr) outermost.results->note(call, is_outermost);
  if (is_outermost) outermost.call = nullptr;
}

class OperatorNames final : public OriginSource {
 public:
  explicit OperatorNames(std::function<std::string()> module_name)
      : module_name_(std::move(module_name)) {}
  ~OperatorNames() override { stop_noting_results(); }

  void start() override {
    outermost.call = nullptr;
    forked_at_start_ = calls_in_forked_tasks.load(std::memory_order_relaxed);
    callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(on_enter, on_exit)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
    outermost.results = &results_;
  }

  Origin current() override {
    return {outermost.call != nullptr ? outermost.name.data() : "",
            module_name_ ? module_name_() : module_of_call()};
  }

  std::uint64_t current_call() override { return outermost.call != nullptr ? outermost.count : 0; }

  OperatorSigns signs() const override {
    return {results_.mobile_bytes(), results_.kernels(),
            calls_in_forked_tasks.load(std::memory_order_relaxed) != forked_at_start_,
            results_.switches_gradients_on()};
  }

  void stop() override {
    stop_noting_results();
    at::removeCallback(callback_);
  }

 private:
  void stop_noting_results() const {
    if (outermost.results == &results_) outermost.results = nullptr;
  }

  const std::string& module_of_call() {
    const auto namer = module_namer.load(std::memory_order_relaxed);
    const std::uint64_t call = current_call();
    if (namer != nullptr && (std::exchange(named_call_, call) != call || call == 0)) {
      module_ = namer();
    }
    return module_;
  }

  std::function<std::string()> module_name_;
  at::CallbackHandle callback_ = 0;
  std::uint64_t named_call_ = 0;
  std::string module_;
  std::uint64_t forked_at_start_ = 0;
  OperatorResults results_;
};

}  // namespace

void set_module_namer(std::string (*namer)()) noexcept {
  module_namer.store(namer, std::memory_order_relaxed);
}

std::unique_ptr<OriginSource> watch_operators(std::function<std::string()> module_name) {
  return std::make_unique<OperatorNames>(std::move(module_name));
}

}  // namespace memplan::detail
