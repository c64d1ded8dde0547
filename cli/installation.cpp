#include "installation.h"

#include "memplan/error.h"

namespace memplan::cli {
namespace {

// Relative to the command itself, so that an installation can be moved.
std::filesystem::path below_prefix(const std::filesystem::path& relative) {
  return (std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative)
      .lexically_normal();
}

std::filesystem::path part(const std::filesystem::path& relative) {
  auto path = below_prefix(relative);
  if (!std::filesystem::exists(path)) {
    throw Error(path.string() + " is missing. This needs a memplan that was built with LibTorch");
  }
  return path;
}

}  // namespace

std::filesystem::path worker_program() {
  return part("bin/memplan-worker");
}

std::filesystem::path preload_library() {
  return part(MEMPLAN_LIBRARY_DIR "/libmemplan_preload.so");
}

std::optional<std::filesystem::path> python_package() {
  const auto file = below_prefix(MEMPLAN_PACKAGE_DIR "/__init__.py");
  return std::filesystem::exists(file) ? std::optional(file.parent_path()) : std::nullopt;
}

}  // namespace memplan::cli
