#include "base/container.h"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/split.hpp>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/range.h"

namespace memplan::detail {
namespace {

using Path = std::filesystem::path;

// Version 1 writes no limit as a number near 2^63.
constexpr std::uint64_t no_limit_bytes = std::uint64_t{1} << 62;

std::vector<std::string> fields_of(const std::string& line, const char* separator) {
  std::vector<std::string> fields;
  return boost::split(fields, line, boost::is_any_of(separator));
}

// Version 2 lists no controllers, and goes by the empty name.
bool lists(const std::string& controllers, const std::string& controller) {
  return std::ranges::count(fields_of(controllers, ","), controller) > 0;
}

// A line reads "ID:CONTROLLERS:PATH".
std::optional<Path> own_group(const Path& root, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return {};
}

// The folders of the process's group and its ancestors, as far as they are mounted. A line reads
// "ID PARENT DEVICE GROUP MOUNT_POINT ... - TYPE SOURCE OPTIONS".
std::vector<Path> folders_of(const Path& root, const std::string& controller) {
  constexpr std::ptrdiff_t least_fields = 10;
  std::vector<Path> folders;
  const std::optional<Path> own = own_group(root, controller);
  std::ifstream file(root / "proc/self/mountinfo");
  for (std::string line; own && std::getline(file, line);) {
    std::vector<std::string> fields = fields_of(line, " ");
    if (std::ssize(fields) < least_fields) continue;
    const std::string& type = fields.end()[-3];
    if (controller.empty() ? type != "cgroup2"
                           : type != "cgroup" || !lists(fields.back(), controller))
      continue;
    for (std::string& field : fields) boost::replace_all(field, "\\040", " ");
    folders.push_back(root / Path(fields[4]).relative_path());
    for (const Path& name : own->lexically_relative(fields[3])) {
      if (name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

// No limit is written "max", or -1.
std::vector<std::uint64_t> positive_numbers_in(std::initializer_list<Path> paths) {
  std::vector<std::uint64_t> numbers;
  for (const Path& path : paths) {
    std::ifstream file(path);
    for (std::int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

std::map<std::string, std::uint64_t> read_named_numbers(const Path& path) {
  std::map<std::string, std::uint64_t> numbers;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    std::uint64_t number = 0;
    if (std::istringstream(line) >> name >> number) numbers[name] = number;
  }
  return numbers;
}

std::optional<Charge> charge_of(const Path& cgroup) {
  const auto charged =
      positive_numbers_in({cgroup / "memory.current", cgroup / "memory.usage_in_bytes"});
  if (charged.empty()) return {};
  auto stat = read_named_numbers(cgroup / "memory.stat");
  const bool is_version_1 = stat.contains("total_inactive_file");
  const std::string all = is_version_1 ? "total_" : "";
  // These lists also hold the pool's pages that the kernel may take, which a run will write again.
  const std::uint64_t listed = stat[all + "active_file"] + stat[all + "inactive_file"];
  const std::uint64_t files =
      std::min(listed, less(stat[is_version_1 ? "total_cache" : "file"], stat[all + "shmem"]));
  if (!is_version_1) return Charge{less(charged[0], files + stat["slab_reclaimable"])};
  // Version 1 does not say how much of the kernel's memory is cache. Nearly all that is large is.
  const auto kernel = positive_numbers_in({cgroup / "memory.kmem.usage_in_bytes"});
  const std::uint64_t dirty = std::min(files, stat["total_dirty"] + stat["total_writeback"]);
  return Charge{less(charged[0], files - dirty + (kernel.empty() ? 0 : kernel[0])), dirty};
}

Container read_container(const Path& root) {
  Container least{.root = root};
  for (const char* controller : {"", "memory", "cpu"}) {
    for (const Path& folder : folders_of(root, controller)) {
      std::vector<std::uint64_t> limits = positive_numbers_in(
          {folder / "memory.max", folder / "memory.high", folder / "memory.limit_in_bytes"});
      // Version 1 tells of ancestors that are not mounted, as on ECS and Fargate.
      limits.push_back(read_named_numbers(folder / "memory.stat")["hierarchical_memory_limit"]);
      for (const std::uint64_t bytes : limits) {
        if (bytes == 0 || bytes >= least.memory_bytes.value_or(no_limit_bytes)) continue;
        least.memory_bytes = bytes;
        least.memory_cgroup = folder;
      }
      const auto quota_and_period = positive_numbers_in(
          {folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"});
      if (quota_and_period.size() != 2) continue;
      const double cores =
          static_cast<double>(quota_and_period[0]) / static_cast<double>(quota_and_period[1]);
      least.cores = std::min(least.cores.value_or(cores), cores);
    }
  }
  return least;
}

}  // namespace memplan::detail
