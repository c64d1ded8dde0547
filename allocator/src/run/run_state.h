#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <unordered_map>

#include "pool/lease.h"
#include "replay/idle_buffers.h"
#include "replay/replay.h"
#include "run/handover.h"
#include "run/recorder.h"
#include "run/run_owner.h"
#include "run/run_share.h"

namespace memplan::detail {

/// Serves the allocations of one run. Only the thread that opened it calls anything but
/// close_from_elsewhere(). Once it has ended it serves nothing.
class RunState {
 public:
  RunState(std::shared_ptr<RunOwner> owner, RunShape shape);

  /// Waits at the gate, asks the owner what to do and leases the arena. If it throws, the run has
  /// not started. `around` is the run that it will be nested in, or null.
  void start(RunState* around);
  /// Set if start() was refused. Then every allocation throws it.
  const std::exception_ptr& refusal() const { return refusal_; }

  /// The hit path: null, or a slice. No lock, no heap.
  void* allocate_hit(std::uint64_t size) {
    if (!takes_hits_) return nullptr;
    const Handover::Use use(handover_);
    std::uint64_t offset = 0;
    if (!use.granted() || !replay_->allocate_in_step(size, offset)) return nullptr;
    return lease_.base() + offset;
  }

  bool free_hit(void* pointer) {
    if (!takes_hits_) return false;
    const Handover::Use use(handover_);
    if (!use.granted() || !replay_->free_in_step(offset_of(pointer))) return false;
    note_top();
    return true;
  }

  void note_nested_run() {
    const Handover::Use use(handover_);
    if (use.granted()) report_.surroundings.had_nested_runs = true;
  }
  bool is_traced() {
    const Handover::Use use(handover_);
    return use.granted() && recorder_;
  }

  /// Null if it works for none.
  std::shared_ptr<RequestState> request() {
    const Handover::Use use(handover_);
    return use.granted() && share_ ? share_->request() : nullptr;
  }

  /// Makes the rest of the run go through allocate() and free().
  void stop_hits() { takes_hits_ = false; }

  /// A slice or a block of the pool. After null, the caller allocates and calls note_ordinary().
  /// Under a memory limit it may wait, or throw Error.
  void* allocate(std::uint64_t size);
  void note_ordinary(void* pointer, std::uint64_t size) noexcept;

  /// Notes any free on the run's thread. True if it was a slice, which needs nothing more.
  bool free(void* pointer) noexcept;

  void enter_node(std::uint32_t node) noexcept;

  /// If the run was closed from elsewhere, `completed` is ignored.
  void close(bool completed, bool thread_is_exiting) noexcept;
  void close_from_elsewhere(bool completed) noexcept;
  bool has_ended() const { return handover_.has_ended(); }

  /// Only to compare: the owner may be gone once the run has ended.
  const void* owner_identity() const { return owner_identity_; }

  std::shared_ptr<RunState> outer;  ///< The run that this one is nested in.

 private:
  /// A live allocation that has no slot.
  struct Unplanned {
    std::uint64_t size = 0;
    bool is_apart = false;  // The plan gives it none on purpose.
    bool is_ordinary = false;
  };

  std::uint64_t offset_of(const void* pointer) const {
    return reinterpret_cast<std::uintptr_t>(pointer) -
           reinterpret_cast<std::uintptr_t>(lease_.base());
  }
  void note_top() {
    lease_.lower_top(replay_->top());
    if (share_) [[unlikely]]
      share_->note_top(replay_->top());
  }
  void pass_gate(RunState* around);
  Pool::Result take_from_pool(const auto& take);
  void lease_arena();
  void* allocate_from_pool(std::uint64_t size);
  void note_unplanned(void* pointer, Unplanned allocation);
  void count_unplanned(void* pointer, Unplanned allocation);
  void note_load();
  void count_freed(const Unplanned& allocation);
  void collect_remote_frees();
  void retire(Range slice);
  LiveSlices& close_lease();
  void return_arena();
  void abandon_arena();
  void report();
  void wind_up() noexcept;

  // Only the run's thread uses these four, even after a handover.
  bool takes_hits_ = false;  // Replaying, with no recorder, scrubbing or profiler to tell.
  std::unique_ptr<OriginSource> origins_;
  std::exception_ptr refusal_;
  std::shared_ptr<void> binding_;  // Carries its request to the tasks that it forks.

  Handover handover_;  // Guards all that follows.
  Lease lease_;
  std::optional<Replay> replay_;
  RunReport report_;
  Runtime& runtime_;
  const void* const owner_identity_;
  std::shared_ptr<RunOwner> owner_;
  const RunShape shape_;
  std::optional<RunShare> share_;            // Set if it must pass the gate.
  Grant grant_;                              // For the allocation that is under way.
  std::optional<IdleBuffers> idle_buffers_;  // Set if it spills, and has a plan.
  std::optional<Recorder> recorder_;
  std::unordered_map<const void*, Unplanned> unplanned_;
  std::uint64_t unplanned_bytes_ = 0;
  std::uint64_t ordinary_bytes_ = 0;  // Of those.
  bool has_started_ = false;
  bool may_use_pool_ = true;
  bool last_was_apart_ = false;
};

}  // namespace memplan::detail
