#include "admission/service_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "base/hash.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* records_name = "workers";
// The last to leave locks the whole file while it removes the folder, which takes a moment.
constexpr int max_joins = 100;
constexpr std::chrono::milliseconds time_between_joins{1};

std::string folder_prefix() {
  return "memplan-" + std::to_string(geteuid()) + "-";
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

// Those of services whose processes were all killed.
void remove_abandoned(const fs::path& place, const fs::path& own) {
  std::error_code ignored;
  for (fs::directory_iterator entry(place, ignored), end; entry != end; entry.increment(ignored)) {
    const fs::path& folder = *entry;
    if (folder == own || !folder.filename().string().starts_with(folder_prefix()) ||
        !is_private_folder(folder) || !fs::exists(folder / records_name, ignored)) {
      continue;
    }
    const int file = open_records(folder);
    if (file < 0) continue;
    if (try_lock(file, lock_on(0, F_WRLCK, 0))) fs::remove_all(folder, ignored);
    close(file);
  }
}

}  // namespace

ServiceFolder::ServiceFolder(const std::string& identity, std::span<const fs::path> places) {
  std::uint64_t hash = 0;
  for (const char byte : identity) mix(hash, static_cast<unsigned char>(byte));
  std::string tried;
  for (const fs::path& place : places) {
    path_ = place / (folder_prefix() + std::to_string(hash));
    if (open()) {
      leave();  // What an earlier service of this name left behind must not pass for this one's.
      remove_abandoned(place, path_);
      return;
    }
    tried += (tried.empty() ? "" : ", ") + place.string();
  }
  throw Error(
      "the processes of a service share their limits through a small folder, and none can be made "
      "in " +
      tried +
      ". Set TMPDIR to a writable folder, or give memory_limit in bytes and max_concurrent_runs as "
      "a number, which cover one process");
}

ServiceFolder::~ServiceFolder() {
  leave();
}

// Writing a byte shows a full file system now.
bool ServiceFolder::open() {
  mkdir(path_.c_str(), 0700);
  file_ = is_private_folder(path_) ? open_records(path_) : -1;
  inode_ = inode_of(file_);
  if (file_ >= 0 && (lseek(file_, 0, SEEK_END) > 0 || posix_fallocate(file_, 0, 1) == 0))
    return true;
  if (file_ >= 0) close(std::exchange(file_, -1));
  return false;
}

bool ServiceFolder::is_current() const {
  struct stat status{};
  return file_ >= 0 && inode_of(file_) == inode_ &&
         stat((path_ / records_name).c_str(), &status) == 0 &&
         std::pair<std::uint64_t, std::uint64_t>(status.st_dev, status.st_ino) == inode_;
}

std::optional<std::size_t> ServiceFolder::join() {
  for (int joins = 0; joins < max_joins; ++joins) {
    if (joins > 0) std::this_thread::sleep_for(time_between_joins);
    if (!is_current()) {
      // If the program has closed the file, its number may be another file's by now.
      if (file_ >= 0 && inode_of(file_) == inode_) close(file_);
      if (!open()) continue;
    }
    std::size_t slot = 0;
    while (slot < max_slots && !try_claim(slot)) ++slot;
    if (slot < max_slots && is_current()) return slot;
  }
  return {};
}

void ServiceFolder::leave() noexcept try {
  if (file_ < 0 || inode_of(file_) != inode_) return;
  std::error_code ignored;
  if (is_current() && try_lock(file_, lock_on(0, F_WRLCK, 0))) fs::remove_all(path_, ignored);
  close(std::exchange(file_, -1));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next service removes it.
}

std::size_t ServiceFolder::read(std::span<WorkerRecord> records) {
  const ssize_t bytes = pread(file_, records.data(), records.size_bytes(), 0);
  return std::max<ssize_t>(bytes, 0) / sizeof(WorkerRecord);
}

// A write that fails is damage like any other.
void ServiceFolder::write(std::size_t slot, const WorkerRecord& record) {
  [[maybe_unused]] const ssize_t written =
      pwrite(file_, &record, sizeof record, static_cast<off_t>(slot * sizeof record));
}

std::optional<int> ServiceFolder::holder_of(std::size_t slot) const {
  flock lock = lock_on(slot, F_WRLCK);
  if (fcntl(file_, F_GETLK, &lock) != 0) return 0;
  return lock.l_type == F_UNLCK ? std::nullopt : std::optional(lock.l_pid);
}

bool ServiceFolder::try_claim(std::size_t slot) const {
  return try_lock(file_, lock_on(slot, F_WRLCK));
}

void ServiceFolder::release(std::size_t slot) const {
  try_lock(file_, lock_on(slot, F_UNLCK));
}

}  // namespace memplan::detail
