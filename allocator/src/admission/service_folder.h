#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "admission/worker_table.h"

namespace memplan::detail {

/// Where the processes of one service meet: a folder that only the user can enter, with the file of
/// their records and what they have learned. A process claims its slot with a lock that the kernel
/// drops when the process ends. The file is read and written by system calls and never mapped, so
/// that cutting it short crashes nobody. The last process to leave removes the folder.
///
/// A process may have only one for a folder, because closing the file drops all its locks on it.
class ServiceFolder final : public WorkerFile {
 public:
  /// Opens it in the first of `places` that allows that. Throws Error, with the cure, if none does.
  ServiceFolder(const std::string& identity, std::span<const std::filesystem::path> places);
  ServiceFolder(const ServiceFolder&) = delete;
  ServiceFolder& operator=(const ServiceFolder&) = delete;
  ~ServiceFolder() override;

  const std::filesystem::path& path() const { return path_; }

  /// Claims a slot, and returns it. Call it again in a child of fork(), and if the folder was
  /// removed. Empty if the folder cannot be made again, or is full.
  std::optional<std::size_t> join();
  /// False if the folder was removed, or the program closed the file.
  bool is_current() const;
  /// Removes the folder if no other process is in it.
  void leave() noexcept;

  std::size_t read(std::span<WorkerRecord> records) override;
  void write(std::size_t slot, const WorkerRecord& record) override;

  /// The process that has another slot. Its number is 0 if it is in another namespace.
  std::optional<int> holder_of(std::size_t slot) const;
  bool try_claim(std::size_t slot) const;
  void release(std::size_t slot) const;

 private:
  bool open();

  std::filesystem::path path_;
  int file_ = -1;
  std::pair<std::uint64_t, std::uint64_t> inode_;  // With its device.
};

}  // namespace memplan::detail
