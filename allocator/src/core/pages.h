#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/range.h"

namespace memplan::detail {

/// One contiguous mapping that grows and shrinks at its end, and which of its pages are resident.
/// It reserves nothing ahead, so it takes no address space from a process under `ulimit -v`.
/// The owner serialises all calls but contains().
class Pages {
 public:
  constexpr Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  bool contains(const void* pointer) const {
    // Acquire: pairs with the release in resize(), which publishes base_.
    const std::uint64_t mapped = mapped_.load(std::memory_order_acquire);
    return reinterpret_cast<std::uintptr_t>(pointer) - base_.load(std::memory_order_relaxed) <
           mapped;
  }
  std::byte* at(std::uint64_t offset) const {
    return reinterpret_cast<std::byte*>(base_.load(std::memory_order_relaxed) + offset);
  }
  std::uint64_t mapped_bytes() const { return mapped_.load(std::memory_order_relaxed); }
  std::uint64_t resident_bytes() const { return resident_bytes_; }

  /// Maps or unmaps so that `size` bytes are usable. False if the system refuses.
  bool resize(std::uint64_t size) noexcept;

  /// Notes that a range is, or was until now, in use.
  void touch(Range range) noexcept;

  /// Gives back whole pages of a free range, the highest first, until `keep` bytes are resident.
  void give_back(Range free, std::uint64_t keep) noexcept;

  /// Gives back the pages of a free range that were not touched since the previous call.
  void age(Range free) noexcept;

 private:
  enum class State : std::uint8_t { absent, stale, fresh };

  bool map_first(std::uint64_t size);
  void unmap(Range end) const;
  void advise(Range range, int advice) const;
  bool is_mostly_resident(std::uint64_t huge_page) const;
  void ask_for_huge_pages(Range range) const;
  void discard(std::size_t first_page, std::size_t end_page);

  std::atomic<std::uintptr_t> base_{0};  // Set once.
  std::atomic<std::uint64_t> mapped_{0};
  std::vector<State> states_;
  std::uint64_t resident_bytes_ = 0;
};

}  // namespace memplan::detail
