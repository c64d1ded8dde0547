#include "whole_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "memplan/error.h"

namespace memplan {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail(const std::string& action, const fs::path& path, int code) {
  throw Error("cannot " + action + " " + path.string() + ": " +
              std::generic_category().message(code));
}

// Renaming onto a symbolic link would replace the link. The file that it names may not exist yet.
fs::path link_target(const fs::path& path) {
  constexpr int max_links = 40;  // As Linux follows.
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; !error && links <= max_links; ++links) {
    if (std::error_code missing; !fs::is_symlink(target, missing)) return target;
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  fail("write", path, error ? error.value() : ELOOP);
}

// A pipe or a device, such as /dev/stdout, is written in place.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

bool write_all(const File& file, std::string_view content) {
  return file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
         std::fflush(file.get()) == 0;
}

}  // namespace

std::string read_whole_file(const fs::path& path, std::uint64_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail("read", path, errno);
  const auto check_size = [&](std::uint64_t bytes) {
    if (bytes > max_bytes) {
      throw Error(path.string() + " is larger than the limit of " + std::to_string(max_bytes) +
                  " bytes");
    }
  };
  check_size(status.st_size);
  std::string content;
  content.reserve(status.st_size);
  std::array<char, 1 << 16> chunk;
  while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    check_size(content.size() + count);
    content.append(chunk.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail("read", path, errno);
  return content;
}

void check_writable(const fs::path& path) {
  if (is_stream(path)) return;
  const fs::path target = link_target(path);
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) fail("write", path, EISDIR);
  if (access((target.parent_path() / "").c_str(), W_OK) != 0) fail("write", path, errno);
  // Renaming ignores the permissions of the file that it replaces, and so does access() for root.
  struct stat earlier{};
  if (stat(target.c_str(), &earlier) != 0) return;
  if ((earlier.st_mode & 0222) == 0) fail("write", path, EACCES);
  if (access(target.c_str(), W_OK) != 0) fail("write", path, errno);
}

void write_whole_file(const fs::path& path, std::string_view content) {
  if (is_stream(path)) {
    if (!write_all(File(std::fopen(path.c_str(), "wbe")), content)) fail("write", path, errno);
    return;
  }
  check_writable(path);
  const fs::path target = link_target(path);
  const fs::path partial =
      target.parent_path() / (".memplan-" + std::to_string(std::random_device()()) + ".partial");
  const File file(std::fopen(partial.c_str(), "wbxe"));
  if (!file) fail("write", path, errno);
  if (struct stat earlier{}; stat(target.c_str(), &earlier) == 0) {
    fchmod(fileno(file.get()), earlier.st_mode & 0777);
  }
  if (!write_all(file, content) || fsync(fileno(file.get())) != 0 ||
      std::rename(partial.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(partial.c_str());
    fail("write", path, code);
  }
}

}  // namespace memplan
