#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <functional>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "pool/block_map.h"
#include "pool/lease.h"
#include "pool/live_slices.h"
#include "pool/pages.h"
#include "pool/sparse_use.h"

namespace memplan::detail {

/// The memory that all runs of all models share: leases, allocations without a slot, and slices
/// that outlived their run. Thread-safe. pool.cpp hands memory out, and pool_returns.cpp gives it
/// back to the system.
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

  /// `on_growth` is called, with no lock held, when there are new pages for look() to see.
  Pool(System& system, std::function<void()> on_growth);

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
  /// Says that nothing will call sweep() for now, so that what is freed must go back at once.
  void set_unattended(bool is_unattended) noexcept {
    if (is_unattended_.load(std::memory_order_relaxed) == is_unattended) return;
    is_unattended_.store(is_unattended, std::memory_order_relaxed);
  }
  void trim_if_unattended() noexcept {
    if (is_unattended_.load(std::memory_order_relaxed)) trim();
  }
  /// Trims, after the system refused others this much. True if it would now grant it.
  bool trim_to_fit(std::uint64_t size) noexcept;
  /// Gives back what unplanned runs left, beyond a new arena and the leases of other models.
  void end_warm_up(std::uint64_t arena_bytes) noexcept;
  /// Gives back idle pages in place of those that malloc has just mapped for a large tensor.
  void make_room_for(void* foreign, std::uint64_t size) noexcept;

  /// Moves the chunks that were written onto huge pages. True if a later look may find more.
  bool look() noexcept;
  /// Adds or withdraws a veto. While there is one, no chunk becomes huge.
  void veto_huge_pages(int change);

  /// Takes no lock.
  std::uint64_t used_bytes() const { return blocks_.used_bytes(); }
  Usage usage();
  /// The part of resident_bytes that has no memory behind it yet.
  std::uint64_t unwritten_bytes() noexcept;
  bool check_invariants();

 private:
  static constexpr Range everywhere = {0, UINT64_MAX};

  static Pages::Allowance allowance_for(std::uint64_t peak_used, std::uint64_t budget);

  Range best_fit(std::uint64_t size);
  Result take(Lock& lock, std::uint64_t size, std::uint64_t budget, Block*& block);
  System::Mapping provide_pages(Lock& lock, Block& block, std::uint64_t budget);
  System::Mapping move_spare_chunks(Lock& lock, const Pages::Chunks& vacant,
                                    const Pages::Allowance& allowance);
  void announce_growth(Lock& lock);
  void release(Block& block);
  void keep_slices(Block& leased, const LiveSlices& live);
  void reclaim_tops();
  void give_back(Lock& lock, const Pages::Allowance& allowance,
                 BlockMap::Holes holes = BlockMap::Holes::all);
  void give_back_within(Lock& lock, Range range);
  void give_back_if_sparse(Lock& lock, Range freed, bool was_lease);

  AddressSpace space_;
  const std::function<void()> on_growth_;
  std::atomic<bool> is_unattended_{false};  // Relaxed: it publishes no data.

  // Guards all that follows. A child must hear of its own growth, whatever its parent had heard.
  ForkSafeMutex mutex_{[this] { growth_ = Growth::none; }};
  BlockMap blocks_{Pages::origin};
  Pages pages_{space_};
  SparseUse sparse_use_{space_, pages_.huge_pages()};
  boost::intrusive::list<Lease> leases_;
  std::uint64_t leased_bytes_ = 0;
  std::uint64_t recent_peak_leased_ = 0;
  std::uint64_t recent_peak_used_ = 0;
  std::uint64_t peak_resident_ = 0;
  enum class Growth : std::uint8_t { none, unannounced, announced } growth_ = Growth::none;
};

}  // namespace memplan::detail
