#include "run/run_state.h"

#include <utility>

#include "memplan/error.h"
#include "pool/scrub.h"
#include "run/current_request.h"

namespace memplan::detail {
namespace {

// From this size, an allocation without a slot comes from the pool. malloc would map and fault it
// anew each time, or keep the heap swollen after warm-up.
constexpr std::uint64_t min_pool_allocation = Gate::min_large_bytes;

// Smaller ones suit malloc, and a small output there splits no part of the pool. But what warm-up
// puts in the heap stays there beside the arena, so a run may hold only this much of it.
constexpr std::uint64_t max_ordinary_bytes = 256 << 10;

}  // namespace

RunState::RunState(std::shared_ptr<RunOwner> owner, RunShape shape)
    : runtime_(owner->runtime()),
      owner_identity_(owner.get()),
      owner_(std::move(owner)),
      shape_(std::move(shape)) {}

void RunState::start(RunState* around) {
  const Handover::Use use(handover_);
  if (!use.granted()) return;
  runtime_.background.start();
  runtime_.models.start();
  runtime_.pool.set_unattended(false);
  try {
    if (owner_->request_kinds() != nullptr || runtime_.gate.stops_tensors()) pass_gate(around);
    RunSetup setup = owner_->prepare(shape_);
    if (setup.max_trace_events) {
      recorder_.emplace(*setup.max_trace_events, setup.origins.get());
      if (setup.origins) setup.origins->start();
      origins_ = std::move(setup.origins);
    }
    report_.traced = recorder_.has_value();
    report_.schedule = std::move(setup.schedule);
    if (report_.schedule && setup.leases_arena) lease_arena();
    if (report_.schedule && !replay_ && share_ && share_->request()) {
      if (const auto memory = runtime_.gate.memory_while_spilling(*share_->request()))
        idle_buffers_.emplace(*report_.schedule, *memory);
    }
    // What a run does for want of room says nothing about its model.
    const bool lacked_room = report_.schedule && !replay_ && may_use_pool_;
    report_.basis = lacked_room ? Basis::provisional : setup.basis;
  } catch (const Error&) {
    refusal_ = std::current_exception();
    replay_.reset();
    share_.reset();
    return;
  }
  has_started_ = true;
  owner_->note_start(report_);
  takes_hits_ = replay_ && !recorder_ && !scrubbing();
}

void RunState::pass_gate(RunState* around) {
  std::optional<Handover::Use> use;
  const bool is_nested =
      around != nullptr && use.emplace(around->handover_).granted() && around->share_;
  share_.emplace(owner_, shape_, is_nested ? &*around->share_ : nullptr);
  if (share_->request() && runtime_.gate.has_limit()) binding_ = bind_request(share_->request());
}

Pool::Result RunState::take_from_pool(const auto& take) {
  const std::uint64_t budget = owner_->pool_budget();
  return grant_ ? grant_.take_from_pool(runtime_.pool, budget, std::cref(take)) : take(budget);
}

// Under a limit, a run whose arena cannot be had may still fit tensor by tensor.
void RunState::lease_arena() {
  replay_.emplace(*report_.schedule, report_.tally);
  const std::uint64_t size = std::max(replay_->top(), slot_alignment);
  if (share_ && runtime_.gate.stops_tensors()) {
    grant_ = share_->take(size, Need::optional);
    if (!grant_) return replay_.reset();
  }
  const Pool::Result result = take_from_pool(
      [&](std::uint64_t budget) { return runtime_.pool.open(lease_, size, budget); });
  if (result == Pool::Result::granted && grant_) {
    grant_.prepare(lease_.base());
    grant_.keep(&lease_, true);
    share_->note_arena(*report_.schedule, lease_);
  }
  if (result == Pool::Result::granted) return;
  grant_ = {};
  replay_.reset();
  report_.tally.count(result == Pool::Result::over_budget ? Deviation::over_budget
                                                          : Deviation::arena_refused);
  may_use_pool_ = false;
}

// The top falls last: above it, the bytes may be another run's at once.
void RunState::retire(Range slice) {
  if (scrubbing()) scrub(lease_.base() + slice.begin, slice.size());
  note_top();
}

void RunState::collect_remote_frees() {
  if (!lease_.has_remote_frees()) return;
  for (RemoteFree* freed = runtime_.pool.take_remote_frees(lease_); freed != nullptr;) {
    const std::uint64_t offset = offset_of(freed);
    freed = freed->next;
    retire(replay_->free_remote(offset));
  }
}

void* RunState::allocate(std::uint64_t size) {
  const Handover::Use use(handover_);
  if (!use.granted()) return nullptr;
  if (refusal_) std::rethrow_exception(refusal_);
  if (replay_) {
    collect_remote_frees();
    const std::uint64_t offset = replay_->allocate(size);
    if (Replay::is_offset(offset)) {
      void* const slice = lease_.base() + offset;
      mark_live(slice, size);
      if (recorder_) recorder_->allocated(slice, size);
      note_load();
      return slice;
    }
    last_was_apart_ = offset == Replay::placed_apart;
  }
  const bool is_idle = idle_buffers_ && idle_buffers_->is_next(size);
  const bool suits_malloc =
      size < min_pool_allocation && ordinary_bytes_ + size <= max_ordinary_bytes;
  if (suits_malloc) return nullptr;
  try {
    grant_ = {};
    // The limit may be newer than the run.
    if (!share_ && runtime_.gate.stops_tensors()) share_.emplace(runtime_);
    if (replay_ && share_ && runtime_.gate.stops_tensors() &&
        runtime_.gate.is_short_of(share_->request().get(), size)) {
      abandon_arena();
    }
    if (share_) grant_ = share_->take(size, is_idle ? Need::idle : Need::memory);
    if (void* const block = grant_.take_spilled()) {
      note_unplanned(block, {size});
      return block;
    }
    return may_use_pool_ ? allocate_from_pool(size) : nullptr;
  } catch (const Interrupted&) {
    handover_.end(false);  // Python may raise the signal's exception in place of closing the run.
    throw;
  }
}

void* RunState::allocate_from_pool(std::uint64_t size) {
  void* block = nullptr;
  const Pool::Result result = take_from_pool(
      [&](std::uint64_t budget) { return runtime_.pool.allocate(size, budget, block); });
  if (result == Pool::Result::granted) {
    if (grant_) grant_.prepare(block);
    grant_.keep(block, true);
    note_unplanned(block, {size, last_was_apart_, false});
  } else if (result == Pool::Result::over_budget &&
             report_.tally.count_of(Deviation::over_budget) == 0) {
    report_.tally.count(Deviation::over_budget);
  }
  return block;
}

void RunState::note_ordinary(void* pointer, std::uint64_t size) noexcept {
  const Handover::Use use(handover_);
  if (!use.granted()) return;
  grant_.keep(pointer, false);
  if (pointer != nullptr) note_unplanned(pointer, {size, last_was_apart_, true});
}

void RunState::note_unplanned(void* pointer, Unplanned allocation) {
  if (recorder_) recorder_->allocated(pointer, allocation.size);
  count_unplanned(pointer, allocation);
  note_load();
}

void RunState::count_unplanned(void* pointer, Unplanned allocation) {
  ++report_.tally.unplanned_allocations;
  if (allocation.is_ordinary) ordinary_bytes_ += allocation.size;
  unplanned_bytes_ += allocation.size;
  try {
    // An entry that is already there was freed on another thread.
    count_freed(std::exchange(unplanned_[pointer], allocation));
  } catch (const std::bad_alloc&) {
    count_freed(allocation);
  }
}

void RunState::note_load() {
  std::uint64_t& peak = report_.tally.peak_bytes;
  peak = std::max(peak, unplanned_bytes_ + (replay_ ? replay_->listed_bytes() : 0));
}

void RunState::count_freed(const Unplanned& allocation) {
  report_.tally.unplanned_bytes += allocation.size;
  unplanned_bytes_ -= allocation.size;
  if (allocation.is_apart) report_.tally.apart_bytes += allocation.size;
  if (allocation.is_ordinary) ordinary_bytes_ -= allocation.size;
}

bool RunState::free(void* pointer) noexcept {
  const Handover::Use use(handover_);
  if (!use.granted()) return false;
  if (recorder_) recorder_->freed(pointer);
  if (replay_ && offset_of(pointer) < replay_->top()) {
    retire(replay_->free(offset_of(pointer)));
    return true;
  }
  if (const auto entry = unplanned_.extract(pointer)) count_freed(entry.mapped());
  return false;
}

void RunState::enter_node(std::uint32_t node) noexcept {
  const Handover::Use use(handover_);
  if (!use.granted()) return;
  if (replay_) replay_->enter_node(node);
  if (recorder_) recorder_->entered(node);
}

void RunState::close(bool completed, bool thread_is_exiting) noexcept {
  if (!handover_.has_ended()) handover_.end(completed);
  try {
    if (origins_ && !thread_is_exiting) origins_->stop();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it only costs time.
  }
  binding_.reset();
  if (handover_.take()) wind_up();
}

void RunState::close_from_elsewhere(bool completed) noexcept {
  handover_.end(completed);
  if (handover_.take_from_elsewhere(runtime_.system)) wind_up();
}

LiveSlices& RunState::close_lease() {
  collect_remote_frees();
  LiveSlices& live = replay_->finish();
  if (share_) share_->give_up_arena();
  runtime_.pool.close(lease_, live);
  return live;
}

// The arena's empty slots may be all that keeps the run from fitting. Its live slices become blocks
// of the pool, as they do at its end, and the rest of the run goes without a plan.
void RunState::abandon_arena() {
  takes_hits_ = last_was_apart_ = false;
  for (const Slice& slice : close_lease()) {
    void* const block = lease_.base() + slice.range.begin;
    runtime_.gate.adopt(share_->request().get(), block, slice.range.size());
    count_unplanned(block, {slice.range.size()});
  }
  replay_.reset();
  report_.basis = Basis::provisional;
}

void RunState::return_arena() {
  const LiveSlices& live = close_lease();
  for (const Slice& slice : live) replay_->count(Deviation::escaped, slice.slot);
  for (const Slice& slice : live) {
    if (slice.slot != no_slot) report_.escaped_slots.push_back(slice.slot);
  }
}

void RunState::report() {
  report_.completed = handover_.has_completed();
  report_.replayed = replay_.has_value();
  if (replay_) return_arena();
  if (share_ && report_.completed) share_->note_completed();
  report_.tally.output_bytes = unplanned_bytes_;
  if (recorder_) {
    report_.signs = recorder_->signs();
    report_.trace = recorder_->take();
  }
  runtime_.pool.offer_free_pages();
  owner_->finish(shape_, report_);
}

void RunState::wind_up() noexcept {
  try {
    if (has_started_) report();
  } catch (...) {  // NOLINT(bugprone-empty-catch): lost statistics must not fail the request.
  }
  // Its request ends only now, so that the next one is estimated by what this run has shown.
  grant_ = {};
  share_.reset();
  // A handle, or an idle thread, may hold this object for long.
  replay_.reset();
  recorder_.reset();
  idle_buffers_.reset();
  unplanned_ = decltype(unplanned_)();
  report_.trace.reset();
  report_.schedule.reset();
  owner_.reset();
}

}  // namespace memplan::detail
