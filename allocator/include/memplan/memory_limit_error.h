#pragma once

#include <cstdint>
#include <string>

#include "memplan/error.h"
#include "memplan/export.h"

namespace memplan {

/// A request or a tensor was refused under memory_limit, or waited past max_wait_seconds. The
/// message starts with `prefix`, which is all that is left of the type once the error has passed
/// through TorchScript's interpreter.
class MEMPLAN_API MemoryLimitError : public Error {
 public:
  enum class Reason : std::uint8_t {
    too_large,  ///< It would not fit even alone, so trying again is no use.
    busy,       ///< It may well be served later.
    exhausted,  ///< The process has grown until ordinary requests do not fit. Restart it.
  };

  static constexpr const char* prefix = "memplan refused a request";

  explicit MemoryLimitError(const std::string& message, Reason its_reason = Reason::busy,
                            std::uint64_t needed = 0, std::uint64_t available = 0)
      : Error(message), reason(its_reason), needed_bytes(needed), available_bytes(available) {}

  Reason reason;
  std::uint64_t needed_bytes;
  /// What was free at the time if it was busy, and otherwise the most that a request could have.
  std::uint64_t available_bytes;
};

/// The enumerator's name.
constexpr const char* to_string(MemoryLimitError::Reason reason) {
  using enum MemoryLimitError::Reason;
  return reason == too_large ? "too_large" : reason == busy ? "busy" : "exhausted";
}

/// TorchScript and AOTInductor turn a refusal into an error of their own. Call this where you catch
/// that, on the same thread: it throws the MemoryLimitError behind it, if there is one.
MEMPLAN_API void throw_if_refusal(const std::exception& error);

/// False while the process is exhausted, for a liveness probe. True if there is no memory_limit.
MEMPLAN_API bool can_serve();

}  // namespace memplan
