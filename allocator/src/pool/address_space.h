#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/range.h"
#include "base/system.h"

namespace memplan::detail {

/// Where a pool's offsets lie in the process, and how they fall into pages and huge pages.
/// Nothing is reserved, so it takes no addresses from a process under `ulimit -v`. Thread-safe.
class AddressSpace {
 public:
  explicit AddressSpace(System& system)
      : system_(system), page_shift_(std::countr_zero(system.page_bytes())) {}

  System& system() const { return system_; }

  /// Chooses the base, once. False if the system has none to give.
  bool choose_base() {
    if (base_.load(std::memory_order_relaxed) != 0) return true;
    std::uintptr_t none = 0;
    const auto chosen = reinterpret_cast<std::uintptr_t>(system_.far_address());
    return !base_.compare_exchange_strong(none, chosen, std::memory_order_relaxed) || chosen != 0;
  }

  /// The end of the highest offsets that the pool has ever used. It is raised under the pool's
  /// lock.
  std::uint64_t extent() const { return extent_.load(std::memory_order_relaxed); }
  void raise_extent(std::uint64_t offset) { extent_.store(offset, std::memory_order_relaxed); }

  /// True for all of the pool's pointers, and for any that others have mapped into its holes.
  bool may_contain(const void* pointer) const { return offset_of(pointer) < extent(); }

  std::uint64_t offset_of(const void* pointer) const {
    return reinterpret_cast<std::uintptr_t>(pointer) - base_.load(std::memory_order_relaxed);
  }
  std::byte* at(std::uint64_t offset) const {
    return reinterpret_cast<std::byte*>(base_.load(std::memory_order_relaxed) + offset);
  }

  std::uint64_t bytes_of(std::uint64_t pages) const { return pages << page_shift_; }
  std::byte* page_at(std::uint64_t page) const { return at(bytes_of(page)); }
  std::uint64_t page_below(std::uint64_t offset) const { return offset >> page_shift_; }
  std::uint64_t page_above(std::uint64_t offset) const {
    return page_below(offset + bytes_of(1) - 1);
  }
  Range pages_around(Range bytes) const { return {page_below(bytes.begin), page_above(bytes.end)}; }

  /// A chunk is the range of one huge page.
  std::uint64_t chunk_pages() const { return page_below(huge_page_bytes); }
  Range pages_of(Range chunks) const {
    return {chunks.begin * chunk_pages(), chunks.end * chunk_pages()};
  }
  Range pages_of_chunk(std::uint64_t chunk) const { return pages_of({chunk, chunk + 1}); }
  std::uint64_t end_chunk() const { return extent() / huge_page_bytes; }
  Range chunks_around(Range pages) const {
    return {pages.begin / chunk_pages(), round_up(pages.end, chunk_pages()) / chunk_pages()};
  }
  Range chunks_within(Range pages) const {
    return {round_up(pages.begin, chunk_pages()) / chunk_pages(), pages.end / chunk_pages()};
  }

 private:
  // Relaxed: both are set before a pointer is handed out, and whatever passes the pointer to
  // another thread publishes them too.
  std::atomic<std::uintptr_t> base_{0};
  std::atomic<std::uint64_t> extent_{0};
  System& system_;
  const int page_shift_;
};

}  // namespace memplan::detail
