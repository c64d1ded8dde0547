#include "admission/limits.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <climits>
#include <cmath>

#include "base/options.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

// Far above any machine's memory, and safe to add up.
constexpr std::uint64_t max_limit_bytes = std::uint64_t{1} << 50;

std::optional<std::string> text_of(const Setting& setting) {
  std::string text = boost::to_lower_copy(boost::trim_copy(setting.text));
  return text.empty() || text == "off" ? std::nullopt : std::optional(std::move(text));
}

std::uint64_t positive_count(const std::string& name, const std::string& text) {
  const std::uint64_t count = parse_count(name, text);
  if (count == 0) throw Error(name + " is 0, but must be at least 1. Leave it out for no limit");
  return count;
}

double share_from(const std::string& text) {
  const double percent = parse_number("the share in memory_limit", text.substr(0, text.size() - 1));
  if (!(percent > 0 && percent <= 100)) {
    throw Error("memory_limit is '" + text + "', but a share must be above 0% and at most 100%");
  }
  return percent / 100;
}

// Paths and process numbers repeat from one container to the next, and these do not.
std::string inode_name_of(const std::filesystem::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return std::to_string(status.st_dev) + ":" + std::to_string(status.st_ino);
}

}  // namespace

Limits::Limits(const Options& options, System& system) : max_wait(options.max_wait_seconds) {
  if (!options.enabled) return;
  if (!(options.max_wait_seconds >= 0)) {
    throw Error("max_wait_seconds is " + std::to_string(options.max_wait_seconds) +
                ", but must be at least 0");
  }
  std::optional<std::uint64_t> given_size;
  if (const auto text = text_of(options.container_memory)) {
    given_size = std::min(positive_count("container_memory", *text), max_limit_bytes);
  }
  if (const auto text = text_of(options.memory_limit); text && text->ends_with('%')) {
    const auto size = static_cast<double>(given_size.value_or(system.memory_bytes()));
    memory_bytes = static_cast<std::uint64_t>(std::ceil(share_from(*text) * size));
    is_share = true;
  } else if (text) {
    memory_bytes = std::min(positive_count("memory_limit", *text), max_limit_bytes);
  }
  if (const auto text = text_of(options.max_concurrent_runs); text == "auto") {
    cores_to_fill = system.usable_cores();
  } else if (text) {
    concurrent_runs = positive_count("max_concurrent_runs", *text);
  }
  if (const auto text = text_of(options.kernel_cache); text == "auto") {
    takes_stored_kernel_cache = true;
  } else if (text) {
    kernel_cache = std::min<std::uint64_t>(parse_count("kernel_cache", *text), INT_MAX);
  }
  if (is_share || cores_to_fill) find_service(options.service, given_size, system.container());
}

// A cgroup that is larger than the size given holds more than this service, so it is not the one.
void Limits::find_service(const std::string& name, std::optional<std::uint64_t> given_size,
                          const Container& container) {
  is_share_of_machine = is_share && !given_size && !container.memory_bytes;
  service_scope.root = container.root;
  if (container.memory_bytes && *container.memory_bytes <= given_size.value_or(UINT64_MAX)) {
    service_scope.cgroup = container.memory_cgroup;
  }
  if (!name.empty()) {
    service_identity = "name " + name;
    return;
  }
  service_scope.process_group = getpgrp();
  service_identity = service_scope.cgroup ? "cgroup " + inode_name_of(*service_scope.cgroup)
                                          : "group " + std::to_string(getpgrp()) + " in " +
                                                inode_name_of(container.root / "proc/self/ns/pid");
}

std::uint64_t Limits::max_runs(int threads) const {
  if (!cores_to_fill) return concurrent_runs.value_or(0);
  return static_cast<std::uint64_t>(std::ceil(*cores_to_fill / std::max(threads, 1)));
}

}  // namespace memplan::detail
