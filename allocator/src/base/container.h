#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace memplan::detail {

/// The tightest limits of the process's cgroups and of their ancestors, in versions 1 and 2.
struct Container {
  std::optional<std::uint64_t> memory_bytes;
  std::optional<double> cores;
};

/// `root` holds proc and sys. A file that is missing or damaged sets no limit.
Container read_container(const std::filesystem::path& root = "/");

}  // namespace memplan::detail
