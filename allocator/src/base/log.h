#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "memplan/options.h"

namespace memplan::detail {

inline std::string name_in(const Options& options) {
  return options.name.empty() ? "model" : options.name;
}

/// A user's text, without the control characters that could forge a line or drive a terminal.
std::string printable(std::string text);

/// Writes one model's lines to standard error through a logger of memplan's own, at a limited rate
/// for the whole process. It takes a lock, so no other may be held.
class Log {
 public:
  /// Throws Error for an unknown level.
  explicit Log(const Options& options);

  void info(std::string_view message) const noexcept;
  void warn(std::string_view message) const noexcept;

 private:
  enum class Level : std::uint8_t { info, warn, off };

  Level level_;
  std::string name_;
};

}  // namespace memplan::detail
