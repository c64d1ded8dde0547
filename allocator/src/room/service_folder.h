#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace memplan::detail {

/// Where the processes of one service meet: a folder that only their user can enter, with the file
/// of their records and what they have learned. A process claims a slot of that file with a lock
/// that the kernel drops when the process ends. The file is never mapped, so that cutting it short
/// crashes nobody. The last process to leave removes the folder.
///
/// A process may have only one for a folder, because closing the file drops all its locks on it.
class ServiceFolder {
 public:
  static constexpr std::size_t max_slots = 1024;

  /// Throws Error, with the cure, if the folder cannot be made in any of `places`.
  /// Folders of different `kind` never meet.
  ServiceFolder(const std::string& kind, std::string identity,
                std::vector<std::filesystem::path> places, std::size_t slot_bytes);
  ServiceFolder(const ServiceFolder&) = delete;
  ServiceFolder& operator=(const ServiceFolder&) = delete;
  ~ServiceFolder() { leave(); }

  const std::filesystem::path& path() const { return path_; }

  /// Claims a slot, and returns it. Call it again in a child of fork(), and when the folder is not
  /// current. Throws Error as the constructor does.
  std::size_t join();
  /// False if the folder was removed, or the program has closed the file or changed its user.
  bool is_current() const;
  /// Removes the folder if no other process is in it.
  void leave() noexcept;
  /// Removes the other folders of its kind whose processes were all killed. It lists the place.
  void remove_abandoned() const;

  /// Returns how many slots it has read. Any of them may be damaged.
  std::size_t read(std::span<std::byte> slots) const;
  void write(std::size_t slot, std::span<const std::byte> content) const;
  /// The process that has another slot. Its number is 0 if it is in another namespace.
  std::optional<int> holder_of(std::size_t slot) const;

 private:
  void open();
  int open_in(const std::filesystem::path& place);
  bool is_open() const;

  const std::string kind_;
  const std::string identity_;
  const std::vector<std::filesystem::path> places_;
  const std::size_t slot_bytes_;
  std::filesystem::path path_;
  std::filesystem::path records_;  // Kept, so that leaving needs no heap.
  int file_ = -1;
  std::pair<std::uint64_t, std::uint64_t> inode_;  // With its device.
};

}  // namespace memplan::detail
