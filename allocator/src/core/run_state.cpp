#include "core/run_state.h"

#include "core/pool.h"
#include "core/scrub.h"

namespace memplan::detail {
namespace {

// From this size, an allocation without a slot comes from the pool. malloc would map and fault it
// anew each time, or keep the heap swollen after warm-up.
constexpr std::uint64_t min_pool_allocation = 32 << 10;

}  // namespace

RunState::RunState(RunSetup setup) : setup_(std::move(setup)) {
  if (setup_.schedule) start_replay();
  if (setup_.recorder) setup_.recorder->start();
}

void RunState::start_replay() {
  replay_.emplace(*setup_.schedule, setup_.scale, setup_.size_ratio, tally_);
  const std::uint64_t size = std::max(replay_->top(), slot_alignment);
  const Pool::Result result = Pool::instance().open(lease_, size, setup_.pool_budget);
  if (result != Pool::Result::granted) {
    replay_.reset();
    tally_.count(result == Pool::Result::over_budget ? Deviation::over_budget
                                                     : Deviation::arena_refused);
    setup_.pool_budget = 0;
  }
  unobserved_ = replay_ && !setup_.recorder && !scrubbing();
}

// The top falls last: above it, the bytes may be another run's at once.
void RunState::retire(Range slice) {
  if (scrubbing()) scrub(lease_.base() + slice.begin, slice.size());
  lease_.lower_top(replay_->top());
}

void RunState::collect_remote_frees() {
  for (RemoteFree* freed = Pool::instance().take_remote_frees(lease_); freed != nullptr;) {
    const std::uint64_t offset = offset_of(freed);
    freed = freed->next;
    retire(replay_->free_remote(offset));
  }
}

void* RunState::allocate(std::uint64_t size) noexcept {
  if (replay_) {
    if (lease_.has_remote_frees()) collect_remote_frees();
    if (const std::uint64_t offset = replay_->allocate(size); offset != Replay::no_offset) {
      void* const slice = lease_.base() + offset;
      mark_live(slice, size);
      if (setup_.recorder) setup_.recorder->allocated(slice, size);
      return slice;
    }
  }
  if (size < min_pool_allocation) return nullptr;
  void* const block = Pool::instance().allocate(size, setup_.pool_budget);
  if (block != nullptr) served_outside(block, size);
  return block;
}

void RunState::served_outside(void* pointer, std::uint64_t size) noexcept {
  if (setup_.recorder) setup_.recorder->allocated(pointer, size);
  try {
    // An entry that is already there was freed on another thread.
    tally_.unplanned_bytes += std::exchange(outside_[pointer], size);
  } catch (const std::bad_alloc&) {
    tally_.unplanned_bytes += size;
  }
}

bool RunState::free(void* pointer) noexcept {
  if (setup_.recorder) setup_.recorder->freed(pointer);
  if (replay_ && offset_of(pointer) < replay_->top()) {
    retire(replay_->free(offset_of(pointer)));
    return true;
  }
  if (const auto entry = outside_.extract(pointer)) tally_.unplanned_bytes += entry.mapped();
  return false;
}

void RunState::enter_node(std::uint32_t node) noexcept {
  if (replay_) replay_->enter_node(node);
  if (setup_.recorder) setup_.recorder->entered(node);
}

void RunState::close(bool completed, bool thread_is_exiting) noexcept {
  RunOutcome outcome{.completed = completed, .replayed = replay_.has_value()};
  if (replay_) {
    if (lease_.has_remote_frees()) collect_remote_frees();
    LiveSlices& live = replay_->finish();
    Pool::instance().close(lease_, live);
    for (const Slice& slice : live) replay_->count(Deviation::escaped, slice.slot);
  }
  for (const auto& [pointer, size] : outside_) tally_.output_bytes += size;
  if (setup_.recorder) {
    if (!thread_is_exiting) setup_.recorder->stop();
    outcome.trace = setup_.recorder->take();
  }
  try {
    setup_.owner->finish(setup_, tally_, std::move(outcome));
  } catch (...) {  // NOLINT(bugprone-empty-catch): lost statistics must not fail the request.
  }
  unobserved_ = false;
  replay_.reset();
  setup_ = {};
}

}  // namespace memplan::detail
