#pragma once

#include <memory>

#include "admission/request_state.h"

namespace memplan::detail {

/// How a request follows its work, which only LibTorch and the host language know.
struct RequestCarrier {
  /// The request that the calling thread works for, or null.
  std::shared_ptr<RequestState> (*find)();
  /// Makes find() give this on the calling thread, and in the tasks that it forks, while the result
  /// lives.
  std::shared_ptr<void> (*bind)(const std::shared_ptr<RequestState>& request);
};

/// `carrier` must outlive its use.
void set_request_carrier(const RequestCarrier* carrier) noexcept;

/// That of the calling thread's innermost run, or else the carrier's. It may have ended.
std::shared_ptr<RequestState> current_request();

/// Null if there is no carrier.
std::shared_ptr<void> bind_request(const std::shared_ptr<RequestState>& request);

}  // namespace memplan::detail
