#include "admission/service_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "base/container.h"

namespace memplan::detail {
namespace {

namespace fs = std::filesystem;

struct ProcessMemory {
  std::int64_t proportional = 0;  // Each shared page is divided among those that map it.
  std::int64_t anonymous = 0;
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
  const std::int64_t page_bytes = sysconf(_SC_PAGESIZE);
  return {resident * page_bytes, (resident - file_backed) * page_bytes};
}

// Both figures come from one walk, so a request that is under way changes them alike.
ProcessMemory read_rollup(const fs::path& folder) {
  const auto kibibytes = read_named_numbers(folder / "smaps_rollup");
  const auto pss = kibibytes.find("Pss:");
  const auto anonymous = kibibytes.find("Anonymous:");
  if (pss == kibibytes.end() || anonymous == kibibytes.end()) return read_statm(folder);
  return {static_cast<std::int64_t>(pss->second << 10),
          static_cast<std::int64_t>(anonymous->second << 10)};
}

// A line of stat reads "PID (NAME) STATE PARENT GROUP ...", and NAME may hold anything.
std::set<int> processes_of(const ServiceScope& scope, std::span<const Worker> workers) {
  std::set<int> processes;
  std::multimap<int, int> children;
  std::error_code ignored;
  for (fs::directory_iterator entry(scope.root / "proc", ignored), end; entry != end;
       entry.increment(ignored)) {
    const int process =
        static_cast<int>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    std::string line;
    if (process <= 0 || !std::getline(std::ifstream(entry->path() / "stat"), line, '\0')) continue;
    char state = 0;
    int parent = 0;
    int group = 0;
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent >> group;
    children.emplace(parent, process);
    if (group == scope.process_group) processes.insert(process);
  }
  std::set<int> family;
  std::vector<int> unvisited;
  for (const Worker& worker : workers) unvisited.push_back(worker.process);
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

std::int64_t rest_of_processes(const ServiceScope& scope, std::span<const Worker> workers) {
  std::int64_t rest = 0;
  for (const int process : processes_of(scope, workers)) {
    const ProcessMemory memory = read_rollup(folder_of(scope, process));
    rest += memory.proportional;
    const auto worker = std::ranges::find(workers, process, &Worker::process);
    if (worker == workers.end() || memory.proportional == 0) continue;
    rest -= static_cast<std::int64_t>(worker->published_bytes.value_or(memory.anonymous));
  }
  return rest;
}

}  // namespace

std::int64_t measure_rest(const ServiceScope& scope, std::span<const Worker> workers) {
  if (!scope.cgroup) return rest_of_processes(scope, workers);
  const auto of_workers = [&] {
    std::int64_t sum = 0;
    for (const Worker& worker : workers) {
      sum += worker.published_bytes ? static_cast<std::int64_t>(*worker.published_bytes)
                                    : read_statm(folder_of(scope, worker.process)).anonymous;
    }
    return sum;
  };
  // The workers may change meanwhile. Their smaller size errs on the safe side.
  const std::int64_t before = of_workers();
  const std::optional<Charge> all = charge_of(*scope.cgroup);
  if (!all) return rest_of_processes(scope, workers);
  return static_cast<std::int64_t>(all->bytes) - std::min(before, of_workers());
}

}  // namespace memplan::detail
