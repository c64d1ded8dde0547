#include "refusals.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <map>

#include "base/host_pause.h"
#include "memplan/torch_compat.h"

namespace memplan::detail {
namespace {

#if MEMPLAN_HAS_WARNING_OBJECTS

/// ATen catches any error of oneDNN's matrix products, warns of it, and then switches oneDNN off
/// for the whole process. This throws the error on from the warning, so that the rest never
/// happens.
class RefusalRethrower final : public c10::WarningHandler {
 public:
  explicit RefusalRethrower(c10::WarningHandler* next) : next_(next) {}

  void process(const c10::Warning& warning) override {
    const std::string& text = warning.msg();
    if (std::current_exception() && text.find("switching to") != text.npos &&
        text.find(MemoryLimitError::prefix) != text.npos) {
      throw;
    }
    next_->process(warning);
  }

 private:
  c10::WarningHandler* const next_;
};

// It is never taken out. Whoever set the handler before it puts back the one before that, so it
// cannot be reached once its `next` has gone.
void guard_against_fallbacks() {
  thread_local std::map<c10::WarningHandler*, RefusalRethrower> rethrowers;
  c10::WarningHandler* const present = c10::WarningUtils::get_warning_handler();
  if (std::ranges::any_of(rethrowers, [&](auto& entry) { return &entry.second == present; }))
    return;
  c10::WarningUtils::set_warning_handler(&rethrowers.try_emplace(present, present).first->second);
}

#else

void guard_against_fallbacks() {}

#endif

}  // namespace

void rethrow_through_libtorch(const MemoryLimitError& refusal) {
  guard_against_fallbacks();
  if (const HostHooks* const host = host_hooks()) host->throw_refusal(refusal);
  throw;
}

}  // namespace memplan::detail
