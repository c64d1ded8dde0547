#include "room/service_memory.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "base/container.h"
#include "base/folders.h"

namespace memplan::detail {
namespace {

namespace fs = std::filesystem;

// Files are left out, as the kernel can take their pages back.
struct ProcessMemory {
  std::int64_t anonymous = 0;
  // In these two, each page is divided among the processes that map it.
  std::int64_t own_anonymous = 0;
  std::int64_t own_shared = 0;
};

fs::path folder_of(const ServiceScope& scope, int process) {
  return scope.root / "proc" / std::to_string(process);
}

// It counts a shared page in full, which errs on the safe side.
ProcessMemory read_statm(const fs::path& folder) {
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::int64_t file_backed = 0;
  std::ifstream(folder / "statm") >> mapped >> resident >> file_backed;
  const std::int64_t anonymous = (resident - file_backed) * sysconf(_SC_PAGESIZE);
  return {anonymous, anonymous};
}

// The figures come from one walk, so a request that is under way changes them alike. Before Linux
// 5.3, the proportional one includes files.
ProcessMemory read_rollup(const fs::path& folder) {
  auto kibibytes = read_named_numbers(folder / "smaps_rollup");
  if (!kibibytes.contains("Anonymous:")) return read_statm(folder);
  const auto bytes = [&](const char* name) {
    return static_cast<std::int64_t>(kibibytes[name] << 10);
  };
  const std::int64_t own = bytes(kibibytes.contains("Pss_Anon:") ? "Pss_Anon:" : "Pss:");
  return {bytes("Anonymous:"), std::min(own, bytes("Anonymous:")), bytes("Pss_Shmem:")};
}

// A DataLoader's workers pass batches on as open files in /dev/shm, which nobody maps meanwhile.
using SharedFiles = std::map<std::pair<dev_t, ino_t>, std::int64_t>;

void add_shared_files(const fs::path& folder, SharedFiles& files) {
  for (const fs::path& entry : entries_of(folder / "fd")) {
    struct stat file{};
    struct statfs place{};
    if (stat(entry.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
        statfs(entry.c_str(), &place) == 0 && place.f_type == TMPFS_MAGIC) {
      files[{file.st_dev, file.st_ino}] = file.st_blocks * S_BLKSIZE;
    }
  }
}

// A line of stat reads "PID (NAME) STATE PARENT GROUP ...", and NAME may hold anything.
std::set<int> processes_of(const ServiceScope& scope, std::span<const MeasuredWorker> workers) {
  std::set<int> processes;
  std::multimap<int, int> children;
  for (const fs::path& entry : entries_of(scope.root / "proc")) {
    const int process = static_cast<int>(std::strtol(entry.filename().c_str(), nullptr, 10));
    std::string line;
    if (process <= 0 || !std::getline(std::ifstream(entry / "stat"), line, '\0')) continue;
    char state = 0;
    int parent = 0;
    int group = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent >> group;
    children.emplace(parent, process);
    if (group == scope.process_group) processes.insert(process);
  }
  std::set<int> family;
  std::vector<int> unvisited;
  for (const MeasuredWorker& worker : workers) unvisited.push_back(worker.process);
  while (!unvisited.empty()) {
    const int process = unvisited.back();
    unvisited.pop_back();
    if (process <= 0 || !family.insert(process).second) continue;
    for (auto [child, end] = children.equal_range(process); child != end; ++child) {
      unvisited.push_back(child->second);
    }
  }
  processes.merge(family);
  return processes;
}

Rest rest_of_processes(const ServiceScope& scope, std::span<const MeasuredWorker> workers) {
  std::int64_t total = 0;
  std::int64_t of_workers = 0;
  std::int64_t mapped = 0;
  SharedFiles files;
  for (const int process : processes_of(scope, workers)) {
    const ProcessMemory memory = read_rollup(folder_of(scope, process));
    add_shared_files(folder_of(scope, process), files);
    total += memory.own_anonymous;
    mapped += memory.own_shared;
    const auto worker = std::ranges::find(workers, process, &MeasuredWorker::process);
    if (worker == workers.end() || memory.anonymous == 0) continue;
    of_workers += static_cast<std::int64_t>(worker->published_bytes.value_or(memory.anonymous));
  }
  std::int64_t open = 0;
  for (const auto& [inode, bytes] : files) open += bytes;
  total += std::max(mapped, open);  // LibTorch keeps open the files that it maps.
  return {total - of_workers, static_cast<std::uint64_t>(total)};
}

}  // namespace

Rest measure_rest(const ServiceScope& scope, std::span<const MeasuredWorker> workers) {
  if (!scope.cgroup) return rest_of_processes(scope, workers);
  const auto of_workers = [&] {
    std::int64_t sum = 0;
    for (const MeasuredWorker& worker : workers) {
      sum += worker.published_bytes ? static_cast<std::int64_t>(*worker.published_bytes)
                                    : read_statm(folder_of(scope, worker.process)).anonymous;
    }
    return sum;
  };
  // The workers may change meanwhile. Their smaller size errs on the safe side.
  const std::int64_t before = of_workers();
  const std::optional<Charge> all = charge_of(*scope.cgroup);
  if (!all) return rest_of_processes(scope, workers);
  return {static_cast<std::int64_t>(all->bytes) - std::min(before, of_workers()), all->bytes,
          all->dirty_bytes};
}

}  // namespace memplan::detail
