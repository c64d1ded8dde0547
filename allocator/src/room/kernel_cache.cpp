#include "room/kernel_cache.h"

#include <algorithm>
#include <cstdlib>
#include <string>

namespace memplan::detail {
namespace {

constexpr const char* onednn_variable = "ONEDNN_PRIMITIVE_CACHE_CAPACITY";
constexpr const char* older_onednn_variable = "DNNL_PRIMITIVE_CACHE_CAPACITY";
constexpr const char* ideep_variable = "LRU_CACHE_CAPACITY";

// A kernel takes up to 100 KB, so the cache takes a fortieth of the limit. The least holds all the
// kernels of one shape of a large network, and the most is oneDNN's default.
constexpr std::uint64_t limit_bytes_for_each_kernel = 4 << 20;
constexpr std::uint64_t min_chosen_kernels = 128;
constexpr std::uint64_t max_chosen_kernels = 1024;

// ideep's caches are for each thread, and keep alive the kernels that oneDNN's has dropped. On
// x86-64 they save no time, and on aarch64 this is their default.
constexpr const char* ideep_capacity = "1";

const char* onednn_capacity() {
  const char* const present = std::getenv(onednn_variable);
  return present != nullptr ? present : std::getenv(older_onednn_variable);
}

}  // namespace

std::optional<std::uint64_t> kernel_cache_in_force() {
  const char* const present = onednn_capacity();
  if (present == nullptr) return {};
  return std::strtoull(present, nullptr, 10);
}

bool bound_kernel_caches(const Limits& limits, bool replaces, System& system, const Log& log) {
  if (!limits.kernel_cache && !limits.memory_bytes) return false;
  const std::uint64_t kernels = limits.kernel_cache.value_or(
      std::clamp(limits.memory_bytes.value_or(0) / limit_bytes_for_each_kernel, min_chosen_kernels,
                 max_chosen_kernels));
  const std::string wanted = std::to_string(kernels);
  setenv(ideep_variable, ideep_capacity, 0);

  if (const char* const present = replaces ? nullptr : onednn_capacity()) {
    if (!limits.kernel_cache || present == wanted) return false;
    log.warn("kernel_cache=" + wanted + " has no effect: " + onednn_variable + " is already " +
             present + ", from the environment or an earlier model");
  } else if (system.has_generated_kernels()) {
    log.warn(
        "it is too late to bound oneDNN's cache, as a model has already run. Set up memplan "
        "first, or start the program with " +
        (onednn_variable + ("=" + wanted)));
  } else {
    return setenv(onednn_variable, wanted.c_str(), 1) == 0;
  }
  return false;
}

}  // namespace memplan::detail
