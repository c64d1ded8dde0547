#pragma once

#include <cstdint>
#include <string_view>

namespace memplan::detail {

/// Writes to standard error through a logger of memplan's own, at a limited rate for the whole
/// process. It takes a lock, so no other may be held.
class Log {
 public:
  /// Throws Error for an unknown level.
  explicit Log(std::string_view level);

  void info(std::string_view message) const noexcept;
  void warn(std::string_view message) const noexcept;

 private:
  enum class Level : std::uint8_t { info, warn, off };

  Level level_;
};

}  // namespace memplan::detail
