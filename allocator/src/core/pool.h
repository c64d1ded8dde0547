#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>

#include "core/block_map.h"
#include "core/fork_safe_mutex.h"
#include "core/lease.h"
#include "core/live_slices.h"
#include "core/pages.h"

namespace memplan::detail {

/// The memory that all runs of all models share: leases, large allocations without a slot, and
/// slices that outlived their run. Thread-safe, and never destroyed.
class Pool {
 public:
  enum class Result : std::uint8_t { granted, over_budget, refused };
  struct Usage {
    std::uint64_t used_bytes;
    std::uint64_t resident_bytes;
    std::uint64_t peak_resident_bytes;
  };

  static Pool& instance();
  static bool contains(const void* pointer) { return pages().contains(pointer); }

  /// Null if the pool would pass `budget`, or the system refuses.
  void* allocate(std::uint64_t size, std::uint64_t budget) noexcept;

  /// Takes a result of allocate(), or a slice whose run is closed or is on another thread.
  void free(void* pointer) noexcept;

  Result open(Lease& lease, std::uint64_t size, std::uint64_t budget) noexcept;
  RemoteFree* take_remote_frees(Lease& lease) noexcept;

  /// Ends a lease. Slices freed remotely are dropped from `live`; the rest keep their bytes.
  void close(Lease& lease, LiveSlices& live) noexcept;

  /// Gives back the free pages unused since the previous sweep.
  void sweep() noexcept;
  /// Gives back all free pages.
  void trim() noexcept;

  Usage usage();
  bool check_invariants();

 private:
  union Storage {  // No destructor runs at exit: tensors are freed after it.
    constexpr Storage() : pages() {}
    ~Storage() {}
    Pages pages;
  };

  Pool() = default;
  static Pages& pages() { return storage.pages; }

  Result take(std::uint64_t size, std::uint64_t budget, Block*& block);
  void release(Block& block);
  void reclaim_tops();
  void give_back(std::uint64_t keep);

  static constinit Storage storage;
  ForkSafeMutex mutex_;
  BlockMap blocks_;
  boost::intrusive::list<Lease> leases_;
  std::uint64_t recent_peak_used_ = 0;
  std::uint64_t peak_resident_ = 0;
};

}  // namespace memplan::detail
