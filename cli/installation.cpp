#include "installation.h"

#include <cstdlib>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

// Relative to the command itself, so that an installation can be moved.
std::filesystem::path part(const std::filesystem::path& relative) {
  auto path =
      (std::filesystem::read_symlink("/proc/self/exe").parent_path() / relative).lexically_normal();
  if (!std::filesystem::exists(path)) {
    throw Error(path.string() + " is missing. This needs a memplan that was built with LibTorch");
  }
  return path;
}

}  // namespace

std::filesystem::path worker_program() {
  return part("memplan-worker");
}

std::filesystem::path preload_library() {
  return part(MEMPLAN_LIBRARY_DIR "/libmemplan_preload.so");
}

std::string preloading(const std::string& library) {
  if (library.find_first_of(": ") != std::string::npos) {
    throw Error("cannot preload " + library + ": LD_PRELOAD takes no path with a space or a colon");
  }
  const char* const earlier = std::getenv("LD_PRELOAD");
  return earlier != nullptr && *earlier != '\0' ? library + ":" + earlier : library;
}

}  // namespace memplan::cli
