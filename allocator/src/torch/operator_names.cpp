#include "operator_names.h"

#include <ATen/record_function.h>

#include <array>
#include <cstring>

namespace memplan::detail {
namespace {

// Trivial, because the callbacks also run on the threads of forked tasks, at any time.
struct Outermost {
  const at::RecordFunction* call;  // Only compared, never followed.
  std::uint64_t count;
  std::array<char, 64> name;
};
constinit thread_local Outermost outermost{};

std::unique_ptr<at::ObserverContext> on_enter(const at::RecordFunction& call) {
  if (outermost.call == nullptr) {
    outermost.call = &call;
    ++outermost.count;
    std::strncpy(outermost.name.data(), call.name(), outermost.name.size() - 1);
  }
  return nullptr;
}

void on_exit(const at::RecordFunction& call, at::ObserverContext* /*unused*/) {
  if (outermost.call == &call) outermost.call = nullptr;
}

class OperatorNames final : public OriginSource {
 public:
  explicit OperatorNames(std::function<std::string()> module_name)
      : module_name_(std::move(module_name)) {}

  void start() override {
    outermost.call = nullptr;
    callback_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback(on_enter, on_exit).scopes({at::RecordScope::FUNCTION}));
  }

  Origin current() override {
    return {outermost.call != nullptr ? outermost.name.data() : "",
            module_name_ ? module_name_() : ""};
  }

  std::uint64_t current_call() override { return outermost.call != nullptr ? outermost.count : 0; }

  void stop() override { at::removeCallback(callback_); }

 private:
  std::function<std::string()> module_name_;
  at::CallbackHandle callback_ = 0;
};

}  // namespace

std::unique_ptr<OriginSource> watch_operators(std::function<std::string()> module_name) {
  return std::make_unique<OperatorNames>(std::move(module_name));
}

}  // namespace memplan::detail
