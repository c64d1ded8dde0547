#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <functional>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "pool/block_map.h"
#include "pool/free_pages.h"
#include "pool/lease.h"
#include "pool/live_slices.h"
#include "pool/pages.h"
#include "pool/sparse_use.h"

namespace memplan::detail {

/// The memory that all runs of all models share. It hands out blocks by best fit: the leases of
/// open runs, allocations that have no slot, and slices that outlived their run. It keeps free
/// pages for the next run, up to a little above the most that was lately in use, and decides when
/// they go back to the system. Thread-safe.
class Pool {
 public:
  enum class Result : std::uint8_t { granted, over_budget, refused };
  struct Usage {
    std::uint64_t used_bytes;
    std::uint64_t resident_bytes;
    std::uint64_t peak_resident_bytes;
    std::uint64_t mapped_bytes;
    std::uint64_t leaving_bytes;  ///< No longer counted as resident, and not yet gone.
    std::uint64_t leased_bytes;   ///< The part of used_bytes that open runs hold as arenas.
  };

  /// The pool maps nothing that would take it past this, given the most that was lately in use.
  static constexpr std::uint64_t address_limit(std::uint64_t peak_used) {
    return 2 * peak_used + (64 << 20);
  }

  /// A smaller tensor outside the pool is no reason to give pages back.
  static constexpr std::uint64_t min_bytes_to_make_room_for = 8 << 20;

  /// `ask_for_look` is called, with no lock held, when look() should be called soon.
  Pool(System& system, std::function<void()> ask_for_look);

  System& system() const { return space_.system(); }

  /// False for nearly all pointers that are not the pool's. Takes no lock.
  bool may_contain(const void* pointer) const { return space_.may_contain(pointer); }

  Result allocate(std::uint64_t size, std::uint64_t budget, void*& pointer) noexcept;

  /// Takes a result of allocate(), or a slice whose run is closed or is on another thread.
  /// False for any other pointer.
  bool free(void* pointer) noexcept;

  Result open(Lease& lease, std::uint64_t size, std::uint64_t budget) noexcept;
  RemoteFree* take_remote_frees(Lease& lease) noexcept;

  /// Ends a lease. Slices freed remotely are dropped from `live`; the rest keep their bytes.
  void close(Lease& lease, LiveSlices& live) noexcept;

  /// Takes back what lies above each lease's top.
  void reclaim() noexcept;
  /// Gives back free pages until no more than this is resident.
  void shrink_to(std::uint64_t resident_bytes) noexcept;
  /// Waits until pages that are being given back have gone, if with them more is resident.
  void settle_within(std::uint64_t resident_bytes) noexcept;
  /// Gives back the free pages unused since the previous sweep.
  void sweep() noexcept;
  /// Gives back all free pages.
  void trim() noexcept;
  /// Sees that many free pages cannot make other code fail, or get the process killed. Call it when
  /// a run ends, and after a free outside runs.
  void offer_free_pages() noexcept;
  /// Says how much memory the container or the machine has, so that the pool knows what is a lot.
  void set_memory_bytes(std::uint64_t bytes) {
    memory_bytes_.store(bytes, std::memory_order_relaxed);
  }
  std::uint64_t memory_bytes() const { return memory_bytes_.load(std::memory_order_relaxed); }
  /// Says that nothing will call sweep() for now, so that what is freed must go back at once.
  void set_unattended(bool is_unattended) noexcept {
    if (is_unattended_.load(std::memory_order_relaxed) == is_unattended) return;
    is_unattended_.store(is_unattended, std::memory_order_relaxed);
  }
  /// Trims, after the system refused other code this much. True if it would now grant that.
  bool trim_to_fit(std::uint64_t size) noexcept;
  /// Gives back the free pages that warm-up left, except for a new arena and other models' leases.
  void end_warm_up(std::uint64_t arena_bytes) noexcept;
  /// Gives back idle pages in place of those that malloc has just mapped for a large tensor.
  void make_room_for(void* foreign, std::uint64_t size) noexcept;

  /// Puts written chunks on huge pages, and offers the free ones that offer_free_pages() left.
  /// True if a later look may find more to do. Only one thread may call it.
  bool look() noexcept;
  /// Adds or withdraws a veto. While there is one, no chunk becomes huge.
  void veto_huge_pages(int change);

  /// Takes no lock.
  std::uint64_t used_bytes() const { return blocks_.used_bytes(); }
  Usage usage();
  /// The part of resident_bytes that has no memory behind it: it was never written, or it was
  /// offered and the kernel took it.
  std::uint64_t unwritten_bytes() noexcept;
  bool check_invariants();

 private:
  enum class Look : std::uint8_t { needless, needed, asked_for };

  Range best_fit(std::uint64_t size);
  Result take(Lock& lock, std::uint64_t size, std::uint64_t budget, Block*& block);
  System::Mapping provide_pages(Lock& lock, Block& block, std::uint64_t budget);
  void ask_for_look_if_needed(Lock& lock);
  void release(Block& block);
  void keep_slices(Block& leased, const LiveSlices& live);
  void reclaim_tops();
  void give_back_unless_reusable(Lock& lock, Range freed, bool was_lease);
  std::uint64_t free_resident_bytes() const { return less(pages_.resident_bytes(), used_bytes()); }
  bool free_pages_crowd_memory() const;
  void offer(Lock& lock, FreePages::Offer if_crowded);

  AddressSpace space_;
  const std::function<void()> ask_for_look_;
  // Relaxed: they publish no data.
  std::atomic<bool> is_unattended_{false};
  std::atomic<std::uint64_t> memory_bytes_{UINT64_MAX};

  BlockMap blocks_{Pages::origin};
  Pages pages_{space_};
  FreePages free_pages_{space_, blocks_, pages_};
  SparseUse sparse_use_{space_, pages_.huge_pages()};
  boost::intrusive::list<Lease> leases_;
  std::uint64_t leased_bytes_ = 0;
  std::uint64_t recent_peak_leased_ = 0;
  std::uint64_t recent_peak_used_ = 0;
  std::uint64_t peak_resident_ = 0;
  std::uint64_t freed_since_offer_ = 0;
  Look look_ = Look::needless;
  // Guards all from blocks_ on. A child of fork() has no background thread until its first run.
  ForkSafeMutex mutex_{this, [this] {
                         look_ = Look::needless;
                         set_unattended(true);
                       }};
};

}  // namespace memplan::detail
