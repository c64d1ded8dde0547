#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace memplan::detail {

/// The tightest limits of the process's cgroups and of their ancestors, in versions 1 and 2.
struct Container {
  std::optional<std::uint64_t> memory_bytes;
  std::optional<double> cores;
  /// The cgroup that memory_bytes is for, or else the nearest below it that can be seen.
  std::filesystem::path memory_cgroup;
  std::filesystem::path root = "/";
};

/// `root` holds proc and sys. A file that is missing or damaged sets no limit.
Container read_container(const std::filesystem::path& root = "/");

/// What the kernel would kill a cgroup for: all that it is charged, less the caches that it would
/// drop first. Files are such a cache, whether or not they are mapped.
struct Charge {
  std::uint64_t bytes = 0;
  /// The part that is files not yet written to their disk. Version 1 kills sooner than wait for
  /// them.
  std::uint64_t dirty_bytes = 0;
};
std::optional<Charge> charge_of(const std::filesystem::path& cgroup);

/// From a file whose lines each start with a name and a number. Other lines are left out.
std::map<std::string, std::uint64_t> read_named_numbers(const std::filesystem::path& path);

}  // namespace memplan::detail
