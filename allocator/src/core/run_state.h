#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>

#include "core/lease.h"
#include "core/recorder.h"
#include "core/replay.h"

namespace memplan::detail {

class RunOwner;

/// What a run is to do. It may replay, record, do both or do neither.
struct RunSetup {
  std::shared_ptr<RunOwner> owner;
  std::shared_ptr<const Schedule> schedule;
  Scale scale;
  double size_ratio = 1;
  std::unique_ptr<Recorder> recorder;
  std::uint64_t pool_budget = 0;
  InputShape shape;
  int threads = 0;
};

struct RunOutcome {
  bool completed = false;  ///< False after an exception: the events are only part of a request.
  bool replayed = false;
  std::optional<Trace> trace;
};

class RunOwner {
 public:
  virtual ~RunOwner() = default;
  /// Called once for each run, on its thread. What it throws is dropped.
  virtual void finish(const RunSetup& setup, const Tally& tally, RunOutcome outcome) = 0;
};

/// Serves the allocations of one run. Only the thread that opened it calls anything but abandon().
class RunState {
 public:
  explicit RunState(RunSetup setup);

  /// The hit path: null, or a slice. No lock, no heap.
  void* allocate_hit(std::uint64_t size) {
    std::uint64_t offset = 0;
    if (!unobserved_ || abandoned() || !replay_->allocate_in_step(size, offset)) return nullptr;
    return lease_.base() + offset;
  }

  bool free_hit(void* pointer) {
    if (!unobserved_ || !replay_->free_in_step(offset_of(pointer))) return false;
    lease_.lower_top(replay_->top());
    return true;
  }

  /// A slice or a block of the pool. After null, the caller allocates and calls served_outside().
  void* allocate(std::uint64_t size) noexcept;
  void served_outside(void* pointer, std::uint64_t size) noexcept;

  /// Notes any free on the run's thread. True if it was a slice, which needs nothing more.
  bool free(void* pointer) noexcept;

  void enter_node(std::uint32_t node) noexcept;
  void close(bool completed, bool thread_is_exiting) noexcept;

  /// Any thread may end a run this way. The run's own thread closes it when it next looks.
  // Relaxed, here and below: the flag publishes no data.
  void abandon(bool completed) {
    ending_.store(completed ? Ending::completed : Ending::failed, std::memory_order_relaxed);
  }
  bool abandoned() const { return ending_.load(std::memory_order_relaxed) != Ending::none; }
  bool completed_elsewhere() const {
    return ending_.load(std::memory_order_relaxed) == Ending::completed;
  }

  const RunOwner* owner() const { return setup_.owner.get(); }

  std::shared_ptr<RunState> outer;  ///< The run that this one is nested in.

 private:
  enum class Ending : std::uint8_t { none, completed, failed };

  std::uint64_t offset_of(const void* pointer) const {
    return reinterpret_cast<std::uintptr_t>(pointer) -
           reinterpret_cast<std::uintptr_t>(lease_.base());
  }
  void start_replay();
  void collect_remote_frees();
  void retire(Range slice);

  bool unobserved_ = false;  // Replaying, with no recorder and no scrubbing.
  std::atomic<Ending> ending_{Ending::none};
  Lease lease_;
  std::optional<Replay> replay_;
  Tally tally_;
  RunSetup setup_;
  std::unordered_map<const void*, std::uint64_t> outside_;  // Sizes of live non-slices.
};

}  // namespace memplan::detail
