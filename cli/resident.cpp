#include "resident.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

// The kernel's counters for one process can lag by about this much.
constexpr std::uint64_t counter_lag_bytes = 2 << 20;

void add_children(const fs::path& process, std::vector<pid_t>& all) {
  std::error_code error;
  for (fs::directory_iterator thread(process / "task", error), end; !error && thread != end;
       thread.increment(error)) {
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) all.push_back(child);
  }
}

}  // namespace

fs::path folder_of(pid_t process) {
  return "/proc/" + std::to_string(process);
}

Resident read_resident(const fs::path& process) {
  std::uint64_t size = 0;
  std::uint64_t resident = 0;
  std::uint64_t shared = 0;
  std::ifstream(process / "statm") >> size >> resident >> shared;
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  return {resident * page, (resident - std::min(resident, shared)) * page};
}

std::optional<std::uint64_t> read_figure(const fs::path& file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string word; lines >> word;) {
    if (std::uint64_t kibibytes = 0; word == name && lines >> kibibytes) return kibibytes << 10;
  }
  return {};
}

void check_resident_is_known(const fs::path& process) {
  if (read_resident(process).bytes > 0) return;
  throw Error("this system does not tell a process's memory: " + (process / "statm").string() +
              " is missing or empty");
}

std::vector<pid_t> children_of_this_process() {
  std::vector<pid_t> children;
  add_children("/proc/self", children);
  return children;
}

Resident read_resident_of_descendants() {
  std::vector<pid_t> all = children_of_this_process();
  for (std::size_t next = 0; next < all.size(); ++next) add_children(folder_of(all[next]), all);
  Resident sum;
  for (const pid_t id : all) {
    const fs::path process = folder_of(id);
    Resident part = read_resident(process);
    // Dividing shared pages takes milliseconds, which one process can do without.
    if (all.size() > 1) {
      const std::uint64_t divided =
          read_figure(process / "smaps_rollup", "Pss:").value_or(part.bytes);
      part = {divided, std::min(divided, part.anonymous_bytes)};
    }
    sum = {sum.bytes + part.bytes, sum.anonymous_bytes + part.anonymous_bytes};
  }
  return sum;
}

PeakMeter::PeakMeter(fs::path process) : process_(std::move(process)) {
  std::ofstream(process_ / "clear_refs") << "5";
  const std::optional<std::uint64_t> mark = read_figure(process_ / "status", "VmHWM:");
  has_mark_ = mark && *mark <= sample().bytes + counter_lag_bytes;
}

Resident PeakMeter::sample() {
  const Resident now = read_resident(process_);
  most_sampled_ = std::max(most_sampled_, now.bytes);
  return now;
}

std::uint64_t PeakMeter::peak_bytes() const {
  if (!has_mark_) return most_sampled_;
  return std::max(most_sampled_, read_figure(process_ / "status", "VmHWM:").value_or(0));
}

}  // namespace memplan::cli
