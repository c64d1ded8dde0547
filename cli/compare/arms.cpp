#include "compare/arms.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>

#include "mallocs.h"
#include "memplan/error.h"

namespace memplan::cli {
namespace {

const std::vector<Arm>& peers() {
  const std::string jemalloc = "dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0";
  // Threads have heaps of 64 MB, and keep an empty one only if the padding is as large.
  const std::string glibc =
      "glibc.malloc.trim_threshold=0x4000000000:glibc.malloc.mmap_max=0:glibc.malloc.top_pad="
      "0x4000000";
  static const std::vector<Arm> peers = {
      {"jemalloc", "jemalloc"},
      {"jemalloc-tuned", "jemalloc", {{"MALLOC_CONF", jemalloc}}, true},
      {"jemalloc-huge", "jemalloc", {{"MALLOC_CONF", jemalloc + ",thp:always"}}, true, true},
      {"tcmalloc", "tcmalloc"},
      // gperftools has no setting for transparent huge pages, so LibTorch asks for them.
      {"tcmalloc-huge", "tcmalloc", {{"THP_MEM_ALLOC_ENABLE", "1"}}, false, true},
      {"mimalloc", "mimalloc"},
      // The variable's name changed in mimalloc 2.1.
      {"mimalloc-huge",
       "mimalloc",
       {{"MIMALLOC_ALLOW_LARGE_OS_PAGES", "1"}, {"MIMALLOC_LARGE_OS_PAGES", "1"}},
       false,
       true},
      {"glibc-tuned", "", {{"GLIBC_TUNABLES", glibc}}, true},
      {"glibc-huge", "", {{"GLIBC_TUNABLES", glibc + ":glibc.malloc.hugetlb=1"}}, true, true},
      {"libtorch-huge", "", {{"THP_MEM_ALLOC_ENABLE", "1"}}, false, true},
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
  if (name.find('/') != std::string::npos) return {.name = name, .malloc = name};
  const std::string lower = boost::to_lower_copy(name);
  if (lower == "default") return {.name = "default-again"};
  const auto peer = std::ranges::find(peers(), lower, &Arm::name);
  if (peer != peers().end()) return *peer;
  throw Error("--against " + name + ": the arms are " + peer_names());
}

}  // namespace

std::string peer_names() {
  std::string known;
  for (const Arm& each : peers()) known += each.name + ", ";
  return known + "default, all, memplan+ARM, or the path of a malloc library";
}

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

std::optional<Variables> variables_of(const Arm& arm) {
  Variables variables = arm.variables;
  variables["MEMPLAN_ENABLED"] = arm.use_memplan ? "1" : "0";  // A model with its own obeys this.
  variables["LD_PRELOAD"] = preloads_but_mallocs();
  if (arm.malloc.empty()) return variables;
  const std::optional<std::string> library = find_malloc(arm.malloc);
  if (!library) return {};
  variables["LD_PRELOAD"] = preloading(*library, preloads_but_mallocs());
  return variables;
}

}  // namespace memplan::cli
