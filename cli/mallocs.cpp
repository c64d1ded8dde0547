#include "mallocs.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <filesystem>

#include "memplan/error.h"
#include "process.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

// The fastest on LibTorch's small objects comes first.
const std::vector<std::pair<std::string, std::vector<std::string>>>& known_mallocs() {
  static const std::vector<std::pair<std::string, std::vector<std::string>>> known = {
      {"tcmalloc", {"libtcmalloc_minimal.so.4", "libtcmalloc.so.4"}},
      {"mimalloc", {"libmimalloc.so.3", "libmimalloc.so.2"}},
      {"jemalloc", {"libjemalloc.so.2"}}};
  return known;
}

// The loader skips a library that it cannot find, so only a process that tried can tell.
std::optional<std::string> as_malloc(const std::string& library) {
  const Capture printed;
  const pid_t probe = start_process({"/proc/self/exe", std::string(malloc_probe_flag)},
                                    {{"LD_PRELOAD", library}}, [&] {
                                      dup2(printed.descriptor(), STDOUT_FILENO);
                                      dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
                                    });
  waitpid(probe, nullptr, 0);
  const fs::path found = printed.text();
  if (found.empty() || found.filename() != fs::path(library).filename()) return {};
  return fs::absolute(found).lexically_normal().string();
}

}  // namespace

std::string own_malloc() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "posix_memalign"), &info);  // What LibTorch's allocator calls.
  return info.dli_fname != nullptr ? info.dli_fname : "";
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
