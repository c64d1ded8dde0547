#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

namespace memplan::detail {

/// Which processes a share of memory covers, and where the kernel's figures for them are.
struct ServiceScope {
  std::filesystem::path root = "/";  ///< It holds proc and sys.
  /// The cgroup whose own figure counts. Without one, the processes are added up.
  std::optional<std::filesystem::path> cgroup;
  /// Counted beside the workers and their descendants.
  std::optional<int> process_group;
};

/// A process that publishes its own memory.
struct MeasuredWorker {
  int process = 0;
  /// Set if it has stopped publishing, or cannot be seen: what its record last said.
  std::optional<std::uint64_t> published_bytes;
};

/// What the kernel would kill the service for, less the anonymous memory of its workers. That
/// leaves other processes and shared memory, and takes off the pages that workers share, so it may
/// be negative. It changes slowly, and may take milliseconds to measure.
struct Rest {
  std::int64_t bytes = 0;
  std::uint64_t total_bytes = 0;  ///< With the workers.
  std::uint64_t dirty_bytes = 0;  ///< As in Charge.
};
Rest measure_rest(const ServiceScope& scope, std::span<const MeasuredWorker> workers);

}  // namespace memplan::detail
