#include "base/unnamed_files.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <vector>

namespace memplan::detail::unnamed_files {
namespace {

// MADV_PAGEOUT, which older headers lack. Before Linux 5.4 the kernel evicts only when it must.
constexpr int page_out_advice = 21;

// Overlay file systems have had O_TMPFILE only since Linux 6.10.
int open_unnamed(const std::filesystem::path& folder) {
  int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return file;
  std::string path = folder / ".memplan-XXXXXX";
  if (file = mkostemp(path.data(), O_CLOEXEC); file >= 0) unlink(path.c_str());
  return file;
}

}  // namespace

bool is_in_memory(const std::filesystem::path& folder) {
  struct statfs kind{};
  return statfs(folder.c_str(), &kind) == 0 &&
         (kind.f_type == TMPFS_MAGIC || kind.f_type == RAMFS_MAGIC);
}

// The mapping alone keeps the file, so no descriptor is left for the program to close or inherit.
std::byte* map(const std::filesystem::path& folder, std::uint64_t size) {
  rlimit most{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &most);
  errno = EFBIG;  // The kernel would send a signal for this one.
  const int file = size <= most.rlim_cur ? open_unnamed(folder) : -1;
  if (file < 0) return nullptr;
  // Btrfs would otherwise need a new block each time that a page is written.
  int flags = FS_NOCOW_FL;
  ioctl(file, FS_IOC_SETFLAGS, &flags);
  int cause = EINTR;
  while (cause == EINTR) cause = posix_fallocate(file, 0, static_cast<off_t>(size));
  void* const pages =
      cause == 0 ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  cause = cause != 0 ? cause : errno;
  close(file);
  // With small pages, the kernel's work on each takes longer than the disk does.
  if (pages != MAP_FAILED) madvise(pages, size, MADV_HUGEPAGE);
  errno = cause;
  return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
}

// The kernel evicts only pages that are mapped, which those that it has read ahead are not. And
// after a failed write it takes a page for clean, so each is then made dirty again. Neither touch
// changes a byte, whatever the tensor's own threads are doing.
[[gnu::no_sanitize_thread]] int write_out(std::byte* at, std::uint64_t size) {
  const int cause = msync(at, size, MS_SYNC) == 0 ? 0 : errno;
  const std::uint64_t page_bytes = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> is_cached(size / page_bytes);
  mincore(at, size, is_cached.data());
  for (std::size_t page = 0; page < is_cached.size(); ++page) {
    if ((is_cached[page] & 1) == 0) continue;
    auto* const byte = reinterpret_cast<volatile char*>(at + page * page_bytes);
    char seen = *byte;
    if (cause != 0)
      __atomic_compare_exchange_n(byte, &seen, seen, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  }
  if (cause == 0) madvise(at, size, page_out_advice);
  return cause;
}

}  // namespace memplan::detail::unnamed_files
