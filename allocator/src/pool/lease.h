#pragma once

#include <atomic>
#include <boost/intrusive/list_hook.hpp>
#include <cstddef>
#include <cstdint>

namespace memplan::detail {

struct Block;

/// Links the slices that other threads have freed while their run is open. It is written into the
/// slice itself, so that the free needs no heap.
struct RemoteFree {
  RemoteFree* next;
};

/// A run's arena: a block of the pool, from Pool::open to Pool::close.
class Lease : public boost::intrusive::list_base_hook<> {
 public:
  std::byte* base() const { return base_; }

  /// Promises that the run has no slice at or above this offset, and will make none.
  void lower_top(std::uint64_t top) {
    // Release: the run's writes above the top come before those of the bytes' next user.
    top_.store(top, std::memory_order_release);
  }

  bool has_remote_frees() const {
    // Relaxed: a hint. The list itself is read under the pool's lock.
    return remote_frees_.load(std::memory_order_relaxed) != nullptr;
  }

 private:
  friend class Pool;

  std::byte* base_ = nullptr;
  std::uint64_t size_ = 0;                          // As it was opened.
  Block* block_ = nullptr;                          // Guarded by the pool's lock.
  std::atomic<std::uint64_t> top_{0};               // Only the run's thread lowers it.
  std::atomic<RemoteFree*> remote_frees_{nullptr};  // Changed under the pool's lock.
};

}  // namespace memplan::detail
