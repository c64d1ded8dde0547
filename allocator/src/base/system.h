#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/container.h"

namespace memplan::detail {

using Seconds = std::chrono::duration<double>;

/// The size and alignment of a transparent huge page.
inline constexpr std::uint64_t huge_page_bytes = 2 << 20;

/// The seam between the allocator and the operating system's memory, threads and clock. Tests put a
/// fake in its place, which can make any call fail.
/// Any call may block, so none is made under a lock. Thread-safe.
class System {
 public:
  enum class Mapping : std::uint8_t { done, occupied, refused };

  struct Mappings {
    std::uint64_t resident_bytes = 0;
    std::uint64_t generated_code_bytes = 0;  ///< The part that seems to be oneDNN's kernels.
  };

  struct Accuracy {
    bool tells_unwritten_pages = true;  ///< If not, every mapped page passes for written.
    bool tells_file_pages = true;       ///< If not, they pass for anonymous.
    bool trims_all_threads = true;      ///< If not, trim_heap() frees only the caller's pages.
  };
  /// Never 0. It changes in a child of fork().
  using ThreadId = std::int64_t;

  /// How far above far_address() a pool may reach.
  static constexpr std::uint64_t address_room = std::uint64_t{1} << 39;

  virtual ~System() = default;

  virtual std::uint64_t page_bytes() = 0;
  /// The container's limit, or else the machine's memory.
  virtual std::uint64_t memory_bytes() = 0;
  virtual Container container() = 0;
  /// Where the processes of a service may keep a folder, the best first.
  virtual std::vector<std::filesystem::path> shared_places() = 0;
  /// Where large files may be kept for a while, the best first.
  virtual std::vector<std::filesystem::path> disk_places() = 0;
  virtual bool is_in_memory(const std::filesystem::path& folder) = 0;
  /// How far the kernel's figures for the process can be trusted.
  virtual Accuracy accuracy() = 0;
  /// Those that the process may run on, or its container's quota if that is less.
  virtual double usable_cores() = 0;
  /// The process's resident memory that no file backs. Zero if the system cannot tell.
  virtual std::uint64_t anonymous_bytes() = 0;
  /// The same, with what files back.
  virtual std::uint64_t resident_bytes() = 0;
  /// Adds up the mappings whose start is not skipped. It takes milliseconds.
  virtual Mappings mappings_except(const std::function<bool(const void*)>& is_skipped) = 0;
  /// Whether oneDNN seems to have been used.
  virtual bool has_generated_kernels() = 0;
  /// The time since some fixed moment.
  virtual Seconds now() = 0;

  /// The start of a huge page that the system's own choices are far from, or null.
  virtual std::byte* far_address() = 0;
  /// Maps pages exactly there, and never replaces what is already mapped.
  [[nodiscard]] virtual Mapping map(std::byte* at, std::uint64_t size) = 0;
  [[nodiscard]] virtual bool unmap(std::byte* at, std::uint64_t size) = 0;
  /// Frees the memory behind pages, which stay mapped.
  [[nodiscard]] virtual bool discard(std::byte* at, std::uint64_t size) = 0;
  /// Moves pages onto others that are mapped, without copying. `from` ends up unmapped, and after a
  /// failure `to` does too.
  [[nodiscard]] virtual bool move(std::byte* from, std::byte* to, std::uint64_t size) = 0;
  /// Whether this much could be mapped now, anywhere.
  virtual bool has_room_for(std::uint64_t size) = 0;
  /// How much more the process may map: under `ulimit -v` or `-d`, or where the system does not
  /// overcommit. Otherwise UINT64_MAX.
  virtual std::uint64_t spare_addresses() = 0;
  /// Asks malloc to give its free pages back. It may hold malloc's locks for milliseconds.
  virtual void trim_heap() = 0;
  /// Returns once files that have been written are on their disks.
  virtual void write_dirty_pages() = 0;
  /// Frees the buffers that MKL keeps for the calling thread.
  virtual void trim_thread_caches() = 0;

  /// Maps a new file that has no name, with all its blocks reserved. With no folder, memory stands
  /// in for the file. Null, with errno set, if it cannot.
  virtual std::byte* map_file(const std::filesystem::path& folder, std::uint64_t size) = 0;
  virtual void unmap_file(std::byte* at, std::uint64_t size) = 0;
  /// Moves the mapping `with` into the place of another. If that fails, the place is inaccessible.
  virtual void replace_file(std::byte* at, std::byte* with, std::uint64_t size) = 0;
  /// Writes a file's pages to the disk, and frees their memory. Returns 0, or an errno: then they
  /// stay in memory.
  virtual int write_out(std::byte* at, std::uint64_t size) = 0;

  // Advice: where it is ignored, the pages work all the same.
  /// Whether a fault on a file's page also reads those around it, as it does at first.
  virtual void set_read_ahead(std::byte* at, std::uint64_t size, bool is_on) = 0;
  virtual void prefer_small_pages(std::byte* at, std::uint64_t size) = 0;
  virtual void prefer_huge_pages(std::byte* at, std::uint64_t size) = 0;
  /// Also moves what the pages hold. False if that did not happen at once.
  virtual bool move_to_huge_pages(std::byte* at, std::uint64_t size) = 0;
  /// Breaks up the huge page around a small one that is free. Otherwise the container stays charged
  /// for the whole, however much of it is given back.
  virtual void split_huge_page(std::byte* free_page) = 0;
  /// Lets the kernel take the memory behind pages when it runs short, until they are next written.
  virtual void offer(std::byte* at, std::uint64_t size) = 0;
  /// How much of one huge page's range has memory behind it. Zero if the system cannot tell.
  virtual std::uint64_t written_bytes(std::byte* huge_page) = 0;
  /// How much of any range of pages has none. Zero if the system cannot tell.
  virtual std::uint64_t unwritten_bytes(std::byte* at, std::uint64_t size) = 0;

  /// Starts a detached thread that takes no signals.
  [[nodiscard]] virtual bool start_thread(std::function<void()> body) = 0;
  /// The calling thread's. It never blocks.
  virtual ThreadId thread_id() = 0;
  /// Zero once the thread has gone.
  virtual Seconds cpu_time_of(ThreadId thread) = 0;
  /// Whether it has a core just now, or is waiting for one.
  virtual bool is_runnable(ThreadId thread) = 0;
  /// Returns at once unless `word` holds `value`, and may return early. True if a signal ended it.
  virtual bool sleep(const std::atomic<std::uint32_t>& word, std::uint32_t value,
                     Seconds longest) = 0;
  /// Ends a sleep. `word` may have been destroyed.
  virtual void wake(const std::atomic<std::uint32_t>* word) = 0;
  /// Makes every thread of the process pass a full memory barrier.
  [[nodiscard]] virtual bool fence_all_threads() = 0;
};

/// The real one. Never destroyed.
System& linux_system();

}  // namespace memplan::detail
