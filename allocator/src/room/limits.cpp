#include "room/limits.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <climits>
#include <cmath>

#include "base/options.h"
#include "memplan/error.h"
#include "spill/spill.h"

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
  if (count == 0)
    throw Error(name + " is 0, but must be at least 1. Leave it out to switch it off");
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

Limits::Limits(const Options& options, System& system)
    : max_wait(options.max_wait_seconds), log(options), model_name(name_in(options)) {
  if (!options.enabled) return;
  if (!(options.max_wait_seconds >= 0)) {
    throw Error("max_wait_seconds is " + std::to_string(options.max_wait_seconds) +
                ", but must be at least 0");
  }
  if (const auto text = text_of(options.container_memory)) {
    given_size = std::min(positive_count("container_memory", *text), max_limit_bytes);
  }
  std::optional<std::string> limit = text_of(options.memory_limit);
  if (const auto text = text_of(options.spill)) {
    spill_bytes = std::min(parse_count("spill", *text), max_limit_bytes);
  }
  if (spill_bytes > 0) {
    spill_folder = choose_spill_folder(options.spill_folder, system);
    limit = limit.value_or("80%");
  }
  if (limit && limit->ends_with('%')) {
    share = share_from(*limit);
    memory_bytes = share_of(system.memory_bytes());
  } else if (limit) {
    memory_bytes = std::min(positive_count("memory_limit", *limit), max_limit_bytes);
  }
  if (const auto text = text_of(options.max_concurrent_runs); text == "auto") {
    turns = Turns::automatic;
  } else if (text) {
    turns = Turns::counted;
    concurrent_runs = positive_count("max_concurrent_runs", *text);
  } else if (!boost::trim_copy(options.max_concurrent_runs.text).empty()) {
    turns = Turns::off;
  }
  if (const auto text = text_of(options.kernel_cache); text == "auto") {
    takes_stored_kernel_cache = true;
  } else if (text) {
    kernel_cache = std::min<std::uint64_t>(parse_count("kernel_cache", *text), INT_MAX);
  }
  if (const auto text = text_of(options.split_batches)) {
    splits_batches = true;
    if (text != "auto") part_bytes = positive_count("split_batches", *text);
  }
  if (share || spill_bytes > 0 || turns == Turns::automatic)
    find_service(options.service, system.container());
}

std::uint64_t Limits::share_of(std::uint64_t container_bytes) const {
  const auto size = static_cast<double>(given_size.value_or(container_bytes));
  return static_cast<std::uint64_t>(std::ceil(share.value_or(1) * size));
}

std::optional<std::filesystem::path> Limits::cgroup_in(const Container& container) const {
  if (!container.memory_bytes || *container.memory_bytes > given_size.value_or(UINT64_MAX))
    return {};
  return container.memory_cgroup;
}

// Containers may share a /dev/shm, as in a pod, and each has a limit of its own whatever its name.
void Limits::find_service(const std::string& name, const Container& container) {
  is_share_of_machine = share && !given_size && !container.memory_bytes;
  if (name.empty()) process_group = getpgrp();
  std::string identity = "name " + name;
  if (const auto cgroup = cgroup_in(container)) {
    identity += " in cgroup " + inode_name_of(*cgroup);
  } else if (process_group) {
    identity += " in group " + std::to_string(*process_group) + " of " +
                inode_name_of(container.root / "proc/self/ns/pid");
  }
  service_identity = identity;
}

}  // namespace memplan::detail
