#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/log.h"
#include "base/system.h"
#include "memplan/options.h"

namespace memplan::detail {

/// One model's options that hold runs back, as numbers for this machine.
struct Limits {
  /// What max_concurrent_runs says.
  enum class Turns : std::uint8_t { unset, off, automatic, counted };

  /// Throws Error for a bad value. A model that is not enabled has no limits.
  Limits(const Options& options, System& system);

  /// Whether the user has asked for runs to wait their turn.
  bool asks_for_turns() const { return turns == Turns::automatic || turns == Turns::counted; }
  /// The share in bytes, for a container that now has this size.
  std::uint64_t share_of(std::uint64_t container_bytes) const;
  /// The cgroup whose own figure counts. One that is larger than the size given holds more than
  /// this service, so it is not the one.
  std::optional<std::filesystem::path> cgroup_in(const Container& container) const;

  std::optional<std::uint64_t> memory_bytes;  ///< As it was at set-up.
  std::optional<double> share;                ///< If set, it is for all the service's processes.
  std::optional<std::uint64_t> given_size;    ///< Of the container.
  bool is_share_of_machine = false;           ///< No container was found, and none was given.
  std::uint64_t spill_bytes = 0;
  std::filesystem::path spill_folder;
  /// Set for a share, for spill, and for "auto". Processes with the same identity are one service.
  std::optional<std::string> service_identity;
  std::optional<int> process_group;  ///< It belongs to a service that has no name.
  Seconds max_wait;
  Turns turns = Turns::unset;
  std::uint64_t concurrent_runs = 0;  ///< For Turns::counted.
  std::optional<std::uint64_t> kernel_cache;
  bool takes_stored_kernel_cache = false;  ///< For "auto".
  bool splits_batches = false;
  std::optional<std::uint64_t> part_bytes;  ///< Empty for "auto".
  Log log;
  std::string model_name;

 private:
  void find_service(const std::string& name, const Container& container);
};

}  // namespace memplan::detail
