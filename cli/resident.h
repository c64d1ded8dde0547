#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

// Other processes' memory, from their folders in /proc.

namespace memplan::cli {

struct Resident {
  std::uint64_t bytes = 0;
  std::uint64_t anonymous_bytes = 0;
};

std::filesystem::path folder_of(pid_t process);

/// Zeros once the process has gone.
Resident read_resident(const std::filesystem::path& process);

/// A line such as "VmHWM:" of a file such as "status", in bytes. Not every system has each.
std::optional<std::uint64_t> read_figure(const std::filesystem::path& file, std::string_view name);

/// Throws Error on a system that does not tell a process's memory.
void check_resident_is_known(const std::filesystem::path& process = "/proc/self");

std::vector<pid_t> children_of_this_process();

/// All the descendants of this process together. A page that several share counts once.
Resident read_resident_of_descendants();

/// The most that one process holds from now on. It is the kernel's mark where that can be reset,
/// and never less than any sample.
class PeakMeter {
 public:
  explicit PeakMeter(std::filesystem::path process);

  Resident sample();
  std::uint64_t peak_bytes() const;
  bool is_exact() const { return has_mark_; }

 private:
  std::filesystem::path process_;
  std::uint64_t most_sampled_ = 0;
  bool has_mark_ = false;
};

}  // namespace memplan::cli
