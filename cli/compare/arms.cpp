#include "compare/arms.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

const std::vector<Arm>& peers() {
  static const std::vector<Arm> peers = {
      {.name = "jemalloc", .libraries = {"libjemalloc.so.2"}},
      {.name = "jemalloc-tuned",
       .libraries = {"libjemalloc.so.2"},
       .variables = {{"MALLOC_CONF", "dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0"}},
       .never_purges = true},
      {.name = "tcmalloc", .libraries = {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"}},
      {.name = "mimalloc", .libraries = {"libmimalloc.so.3", "libmimalloc.so.2"}},
      {.name = "glibc-tuned",
       .libraries = {"libc.so.6"},
       .variables = {{"GLIBC_TUNABLES",
                      "glibc.malloc.trim_threshold=0x4000000000:glibc.malloc.mmap_max=0"}},
       .never_purges = true},
      {.name = "static-runtime", .use_static_runtime = true},
  };
  return peers;
}

Arm arm_named(const std::string& name) {
  constexpr std::string_view on_top = "memplan+";
  if (name.starts_with(on_top)) {
    Arm arm = arm_named(name.substr(on_top.size()));
    arm.name = name;
    arm.use_memplan = true;
    return arm;
  }
  if (name.find('/') != std::string::npos) return {.name = name, .libraries = {name}};
  const std::string lower = boost::to_lower_copy(name);
  if (lower == "default") return {.name = "default-again"};
  const auto peer = std::ranges::find(peers(), lower, &Arm::name);
  if (peer != peers().end()) return *peer;
  std::string known;
  for (const Arm& each : peers()) known += each.name + ", ";
  throw Error("--against " + name + ": the arms are " + known +
              "default, all, memplan+ARM, or the path of a malloc library");
}

}  // namespace

std::vector<Arm> arms_for(const std::vector<std::string>& against) {
  std::vector<Arm> arms = {{.name = "default"}, {.name = "memplan", .use_memplan = true}};
  for (const std::string& word : against) {
    const std::string name = boost::trim_copy(word);
    if (name.empty() || name == "memplan" || name == "glibc") continue;  // Those always run.
    for (const Arm& arm : name == "all" ? peers() : std::vector{arm_named(name)}) {
      if (std::ranges::count(arms, arm.name, &Arm::name) == 0) arms.push_back(arm);
    }
  }
  return arms;
}

}  // namespace memplan::cli
