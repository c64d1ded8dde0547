#include "base/host_pause.h"

#include <atomic>

namespace memplan::detail {
namespace {

// The release publishes the functions that it points to.
constinit std::atomic<const HostHooks*> installed_hooks{nullptr};

}  // namespace

void set_host_hooks(const HostHooks* hooks) noexcept {
  installed_hooks.store(hooks, std::memory_order_release);
}

const HostHooks* host_hooks() {
  return installed_hooks.load(std::memory_order_acquire);
}

HostPause::HostPause()
    : hooks_(host_hooks()), paused_(hooks_ != nullptr ? hooks_->pause() : nullptr) {}

HostPause::~HostPause() {
  if (paused_ != nullptr) hooks_->resume(paused_);
}

bool HostPause::is_interrupted() const {
  return hooks_ != nullptr && hooks_->is_interrupted();
}

}  // namespace memplan::detail
