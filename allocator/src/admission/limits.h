#pragma once

#include <cstdint>
#include <optional>

#include "admission/service_memory.h"
#include "base/system.h"
#include "memplan/options.h"

namespace memplan::detail {

/// One model's options that hold runs back, as numbers for this machine.
struct Limits {
  /// Throws Error for a bad value. A model that is not enabled has no limits.
  Limits(const Options& options, System& system);

  /// For runs that each use this many intra-op threads. Zero for any number.
  std::uint64_t max_runs(int threads) const;

  std::optional<std::uint64_t> memory_bytes;
  bool is_share = false;             ///< Then memory_bytes is for all the processes of the service.
  bool is_share_of_machine = false;  ///< No container was found, and none was given.
  /// Set for a share, and for "auto". Processes with the same identity are one service.
  std::optional<std::string> service_identity;
  ServiceScope service_scope;
  Seconds max_wait;
  std::optional<std::uint64_t> concurrent_runs;
  std::optional<double> cores_to_fill;  ///< Set for "auto".
  std::optional<std::uint64_t> kernel_cache;
  bool takes_stored_kernel_cache = false;  ///< For "auto".

 private:
  void find_service(const std::string& name, std::optional<std::uint64_t> given_size,
                    const Container& container);
};

}  // namespace memplan::detail
