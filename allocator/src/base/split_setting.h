#pragma once

#include <cstdint>
#include <optional>

#include "memplan/options.h"

namespace memplan::detail {

/// The option split_batches.
struct SplitSetting {
  /// Throws Error for a bad value. A model that is not enabled splits nothing.
  explicit SplitSetting(const Options& options);

  bool is_on = false;
  std::optional<std::uint64_t> bytes;  ///< Empty for "auto".
};

}  // namespace memplan::detail
