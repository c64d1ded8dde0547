#include "room/service_folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>
#include <utility>

#include "base/folders.h"
#include "base/hash.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* records_name = "workers";
// The last to leave locks the whole file while it removes the folder, which takes a moment.
constexpr int max_joins = 100;
constexpr std::chrono::milliseconds time_between_joins{1};

// A program that closes all its files gets low numbers for the next, so it never gets one of these.
constexpr rlim_t least_descriptor = 900;

std::string folder_prefix(const std::string& kind) {
  return "memplan-" + kind + std::to_string(geteuid()) + "-";
}

// With a length of 0 it covers all slots. A slot's lock is on the byte with its number.
flock lock_on(std::size_t slot, short type, off_t length = 1) {
  return {
      .l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(slot), .l_len = length};
}

bool try_lock(int file, flock lock) {
  return fcntl(file, F_SETLK, &lock) == 0;
}

bool is_private_folder(const fs::path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

int open_records(const fs::path& folder) {
  return ::open((folder / records_name).c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

std::pair<std::uint64_t, std::uint64_t> inode_of(int file) {
  struct stat status{};
  if (fstat(file, &status) != 0) return {};
  return {status.st_dev, status.st_ino};
}

// It must not throw, as its caller holds the lock on every slot.
void remove_with_files(const fs::path& folder) noexcept try {
  for (const fs::path& file : entries_of(folder)) unlink(file.c_str());
  rmdir(folder.c_str());
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next service removes it.
}

}  // namespace

ServiceFolder::ServiceFolder(const std::string& kind, std::string identity,
                             std::vector<fs::path> places, std::size_t slot_bytes)
    : kind_(kind),
      identity_(std::move(identity)),
      places_(std::move(places)),
      slot_bytes_(slot_bytes) {
  open();
  leave();  // What an earlier service of this name left behind must not pass for this one's.
}

void ServiceFolder::remove_abandoned() const {
  const std::string prefix = folder_prefix(kind_);
  std::error_code ignored;
  for (const fs::path& folder : entries_of(path_.parent_path())) {
    if (folder == path_ || !folder.filename().string().starts_with(prefix) ||
        !is_private_folder(folder) || !fs::exists(folder / records_name, ignored)) {
      continue;
    }
    const int file = open_records(folder);
    if (file < 0) continue;
    if (try_lock(file, lock_on(0, F_WRLCK, 0))) remove_with_files(folder);
    close(file);
  }
}

// Returns 0, or the cause. The blocks are reserved now, so that no later write finds the disk full.
int ServiceFolder::open_in(const fs::path& place) {
  path_ = place / (folder_prefix(kind_) + std::to_string(hash_of(identity_)));
  records_ = path_ / records_name;
  if (mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) return errno;
  if (fs::exists(path_) && !is_private_folder(path_)) return EACCES;
  const int low = open_records(path_);
  if (low < 0) return errno == ENOENT ? EAGAIN : errno;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  file_ = fcntl(low, F_DUPFD_CLOEXEC, std::min(least_descriptor, files.rlim_cur / 2));
  const bool is_full = file_ < 0 || (fallocate(file_, FALLOC_FL_KEEP_SIZE, 0,
                                               static_cast<off_t>(max_slots * slot_bytes_)) != 0 &&
                                     errno != EOPNOTSUPP);
  const int cause = is_full ? errno : 0;
  close(low);
  inode_ = inode_of(file_);
  if (is_full && file_ >= 0) close(std::exchange(file_, -1));
  return cause;
}

// Only a place that no worker can ever use is passed over, or the workers might choose differently.
void ServiceFolder::open() {
  if (is_open()) close(file_);
  file_ = -1;
  std::string tried;
  for (const fs::path& place : places_) {
    const int cause = open_in(place);
    if (cause == 0 || cause == EAGAIN) return;  // The last to leave may have just removed it.
    tried += (tried.empty() ? "" : ", ") + place.string() + " (" +
             std::generic_category().message(cause) + ")";
    if (cause != EROFS && cause != EACCES && cause != EPERM && cause != ENOENT) break;
  }
  throw Error(
      "the processes of a service share their limits through a small folder, and none can be made "
      "in " +
      tried +
      ". Make space there, or set TMPDIR to a writable folder. Or give memory_limit in bytes, "
      "which "
      "covers one process");
}

// If the program has closed the file, its number may be another file's by now.
bool ServiceFolder::is_open() const {
  return file_ >= 0 && inode_of(file_) == inode_;
}

bool ServiceFolder::is_current() const {
  struct stat status{};
  return is_open() && stat(records_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         std::pair<std::uint64_t, std::uint64_t>(status.st_dev, status.st_ino) == inode_;
}

std::size_t ServiceFolder::join() {
  for (int joins = 0; joins < max_joins; ++joins) {
    if (joins > 0) std::this_thread::sleep_for(time_between_joins);
    if (!is_current()) open();
    std::size_t slot = 0;
    while (slot < max_slots && !try_lock(file_, lock_on(slot, F_WRLCK))) ++slot;
    if (slot < max_slots && is_current()) return slot;
  }
  throw Error("a service has at most " + std::to_string(max_slots) + " workers. End some");
}

void ServiceFolder::leave() noexcept {
  if (!is_open()) return;
  if (is_current() && try_lock(file_, lock_on(0, F_WRLCK, 0))) remove_with_files(path_);
  close(std::exchange(file_, -1));
}

std::size_t ServiceFolder::read(std::span<std::byte> slots) const {
  return std::max<ssize_t>(pread(file_, slots.data(), slots.size(), 0), 0) / slot_bytes_;
}

// A write that fails is damage like any other.
void ServiceFolder::write(std::size_t slot, std::span<const std::byte> content) const {
  if (!is_open()) return;
  [[maybe_unused]] const ssize_t written =
      pwrite(file_, content.data(), content.size(), static_cast<off_t>(slot * slot_bytes_));
}

std::optional<int> ServiceFolder::holder_of(std::size_t slot) const {
  flock lock = lock_on(slot, F_WRLCK);
  if (fcntl(file_, F_GETLK, &lock) != 0) return 0;
  return lock.l_type == F_UNLCK ? std::nullopt : std::optional(lock.l_pid);
}

}  // namespace memplan::detail
