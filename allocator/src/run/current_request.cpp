#include "run/current_request.h"

#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// The release publishes the functions that it points to.
constinit std::atomic<const RequestCarrier*> installed_carrier{nullptr};

}  // namespace

void set_request_carrier(const RequestCarrier* carrier) noexcept {
  installed_carrier.store(carrier, std::memory_order_release);
}

std::shared_ptr<RequestState> current_request() {
  if (RunState* const run = current_run()) {
    if (auto request = run->request()) return request;
  }
  const RequestCarrier* const carrier = installed_carrier.load(std::memory_order_acquire);
  return carrier != nullptr ? carrier->find() : nullptr;
}

std::shared_ptr<void> bind_request(const std::shared_ptr<RequestState>& request) {
  const RequestCarrier* const carrier = installed_carrier.load(std::memory_order_acquire);
  return carrier != nullptr ? carrier->bind(request) : nullptr;
}

}  // namespace memplan::detail
