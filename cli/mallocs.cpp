#include "mallocs.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <future>
#include <iostream>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

// The fastest on LibTorch's small objects comes first. mimalloc is last, because no thread can have
// it give back what another thread has freed.
const std::vector<std::pair<std::string, std::vector<std::string>>>& known_mallocs() {
  static const std::vector<std::pair<std::string, std::vector<std::string>>> known = {
      {"tcmalloc", {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"}},
      {"jemalloc", {"libjemalloc.so.2"}},
      {"mimalloc", {"libmimalloc.so.3", "libmimalloc.so.2"}}};
  return known;
}

std::optional<std::string> as_malloc(const std::string& library) {
  const fs::path found = probe_malloc({{"LD_PRELOAD", library}}).library;
  if (found.empty() || found.filename() != fs::path(library).filename()) return {};
  return fs::absolute(found).lexically_normal().string();
}

std::string own_malloc() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "posix_memalign"), &info);  // What LibTorch's allocator calls.
  return info.dli_fname != nullptr ? info.dli_fname : "";
}

// Untuned, glibc and jemalloc give a block of this size back to the system at once. Two of them do
// not fit in one of the heaps that glibc makes for a thread.
bool keeps_large_blocks() {
  constexpr std::size_t large = 40 << 20;
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  void* const volatile first = std::malloc(large);
  void* const second = std::malloc(large);
  const auto written = (reinterpret_cast<std::uintptr_t>(second) + large / 2) / page * page;
  if (second != nullptr) *reinterpret_cast<volatile char*>(written) = 1;
  std::free(first);
  std::free(second);
  unsigned char state = 0;
  return mincore(reinterpret_cast<void*>(written), 1, &state) == 0 && (state & 1) != 0;
}

}  // namespace

// On a second thread, because glibc treats the first one's heap differently.
void print_malloc_facts() {
  std::cout << std::async(std::launch::async, keeps_large_blocks).get() << own_malloc();
}

MallocFacts probe_malloc(const Variables& variables) {
  const Capture printed;
  const pid_t probe =
      start_process({"/proc/self/exe", std::string(malloc_probe_flag)}, variables, [&] {
        dup2(printed.descriptor(), STDOUT_FILENO);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
      });
  waitpid(probe, nullptr, 0);
  const std::string text = printed.text();
  return text.empty() ? MallocFacts() : MallocFacts{text.substr(1), text[0] == '1'};
}

std::optional<std::string> find_malloc(const std::string& name) {
  for (const auto& [known, files] : known_mallocs()) {
    if (known != name) continue;
    for (const std::string& file : files) {
      if (auto found = as_malloc(file)) return found;
      if (auto found = as_malloc(inherited("CONDA_PREFIX") + "/lib/" + file)) return found;
    }
    return {};
  }
  return as_malloc(name);
}

std::optional<std::string> choose_malloc(const std::string& name) {
  const std::string word = boost::to_lower_copy(name);
  for (const auto& [known, files] : known_mallocs()) {
    if (word != "auto" && word != known) continue;
    if (auto found = find_malloc(known)) return found;
    if (word == known) throw Error(known + " is not installed, or does not replace malloc");
  }
  if (word == "auto") return {};
  if (auto found = find_malloc(name)) return found;
  throw Error("--malloc " + name + ": give auto, tcmalloc, mimalloc, jemalloc, or the path of a " +
              "library that replaces malloc");
}

const std::string& preloads_but_mallocs() {
  static const std::string kept = [] {
    const std::string all = inherited("LD_PRELOAD");
    std::vector<std::string> libraries;
    boost::split(libraries, all, boost::is_any_of(": "));
    std::erase_if(libraries,
                  [](const std::string& one) { return one.empty() || as_malloc(one).has_value(); });
    return boost::join(libraries, ":");
  }();
  return kept;
}

bool preloads_a_malloc() {
  const std::string file = fs::path(own_malloc()).filename();
  return !file.starts_with("libc.") && inherited("LD_PRELOAD").find(file) != std::string::npos;
}

std::string preloading(const std::string& library, const std::string& others) {
  if (library.find_first_of(": ") != std::string::npos) {
    throw Error("cannot preload " + library + ": LD_PRELOAD takes no path with a space or a colon");
  }
  return others.empty() ? library : library + ":" + others;
}

}  // namespace memplan::cli
