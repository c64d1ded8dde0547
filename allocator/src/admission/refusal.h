#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "admission/reservation.h"
#include "memplan/memory_limit_error.h"

namespace memplan::detail {

/// A signal handler raised an exception while its thread was waiting.
class Interrupted : public Error {
 public:
  Interrupted() : Error("a signal ended the wait for memory or for a turn") {}
};

/// The figures behind a refusal, as they were when it was decided.
struct Refusal {
  Wait::Answer answer = Wait::Answer::no_room;
  MemoryLimitError::Reason reason = MemoryLimitError::Reason::busy;
  std::uint64_t needed_bytes = 0;
  bool needs_more = false;     ///< needed_bytes is only how far it got.
  bool is_need_known = false;  ///< Of the whole request. A loose tensor's is not.
  std::uint64_t available_bytes = 0;
  std::uint64_t limit_bytes = 0;  ///< Zero if it waited for a turn.
  bool is_service_limit = false;
  std::uint64_t overhead_bytes = 0;  ///< All that counts against the limit but tensors.
  std::uint64_t kept_bytes = 0;      ///< Tensors that no request holds.
  std::uint64_t spill_limit = 0;
  int disk_error = 0;
  Seconds max_wait{0};

  /// `subject` names the request, as in "1,3,224,224". `advice` may be empty.
  MemoryLimitError error(const std::string& subject, const std::string& advice) const;
};

/// The refusal behind the text of another error, if there is one.
std::optional<MemoryLimitError> refusal_behind(std::string_view text);
/// The calling thread's.
std::optional<MemoryLimitError> latest_refusal_of_thread();
/// Says that no error from here on can be about an earlier refusal on this thread.
void forget_latest_refusal() noexcept;

}  // namespace memplan::detail
