#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace memplan::detail {

using Seconds = std::chrono::duration<double>;

/// The size and alignment of a transparent huge page.
inline constexpr std::uint64_t huge_page_bytes = 2 << 20;

/// All that the allocator asks of the operating system, so that tests can make any of it fail.
/// Any call may block, so none is made under a lock. Thread-safe.
class System {
 public:
  enum class Mapping : std::uint8_t { done, occupied, refused };

  /// How far above far_address() a pool may reach.
  static constexpr std::uint64_t address_room = std::uint64_t{1} << 39;

  virtual ~System() = default;

  virtual std::uint64_t page_bytes() = 0;
  virtual std::uint64_t memory_bytes() = 0;
  /// The time since some fixed moment.
  virtual Seconds now() = 0;

  /// The start of a huge page that the system's own choices are far from, or null.
  virtual std::byte* far_address() = 0;
  /// Maps pages exactly there, and never replaces what is already mapped.
  [[nodiscard]] virtual Mapping map(std::byte* at, std::uint64_t size) = 0;
  [[nodiscard]] virtual bool unmap(std::byte* at, std::uint64_t size) = 0;
  /// Frees the memory behind pages, which stay mapped.
  [[nodiscard]] virtual bool discard(std::byte* at, std::uint64_t size) = 0;
  /// Whether this much could be mapped now, anywhere.
  virtual bool has_room_for(std::uint64_t size) = 0;
  /// Asks malloc to give its free pages back. It may hold malloc's locks for milliseconds.
  virtual void trim_heap() = 0;

  // Advice: where it is ignored, the pages work all the same.
  virtual void prefer_small_pages(std::byte* at, std::uint64_t size) = 0;
  virtual void prefer_huge_pages(std::byte* at, std::uint64_t size) = 0;
  /// Also moves what the pages hold, at once.
  virtual void move_to_huge_pages(std::byte* at, std::uint64_t size) = 0;
  /// How much of one huge page's range has memory behind it. Zero if the system cannot tell.
  virtual std::uint64_t written_bytes(std::byte* huge_page) = 0;

  /// Starts a detached thread that takes no signals.
  [[nodiscard]] virtual bool start_thread(std::function<void()> body) = 0;
  /// Makes every thread of the process pass a full memory barrier.
  [[nodiscard]] virtual bool fence_all_threads() = 0;
};

/// The real one. Never destroyed.
System& linux_system();

}  // namespace memplan::detail
