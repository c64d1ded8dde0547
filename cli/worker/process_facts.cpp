#include "worker/process_facts.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

namespace memplan::cli {
namespace {

bool never_purges() {
  using Mallctl = int (*)(const char*, void*, std::size_t*, void*, std::size_t);
  if (const auto mallctl = reinterpret_cast<Mallctl>(dlsym(RTLD_DEFAULT, "mallctl"))) {
    ssize_t decay = 0;
    std::size_t size = sizeof decay;
    return mallctl("opt.dirty_decay_ms", &decay, &size, nullptr, 0) == 0 && decay == -1;
  }
  // glibc maps a block this large on its own, and unmaps it when it is freed, unless tuned.
  constexpr std::size_t large = 40 << 20;
  void* volatile block = std::malloc(large);
  std::free(block);
  return mallinfo2().fordblks >= large;
}

}  // namespace

nlohmann::json resident_memory() {
  nlohmann::json bytes;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    const char* const key = word == "VmRSS:"     ? "now"
                            : word == "VmHWM:"   ? "peak"
                            : word == "RssAnon:" ? "anonymous"
                                                 : nullptr;
    if (std::int64_t kibibytes = 0; key != nullptr && status >> kibibytes) {
      bytes[key] = kibibytes * 1024;
    }
  }
  return bytes;
}

void reset_peak_memory() {
  std::ofstream("/proc/self/clear_refs") << "5";
}

std::uint64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

nlohmann::json describe_malloc() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "posix_memalign"), &info);  // What LibTorch's allocator calls.
  return {{"library", info.dli_fname != nullptr ? info.dli_fname : ""},
          {"never_purges", never_purges()}};
}

}  // namespace memplan::cli
