#include "run/run_share.h"

#include "run/batch_sizes.h"
#include "run/current_request.h"
#include "run/run_needs.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// The gate hears of a falling top in steps of one part in this many of the arena.
constexpr std::uint64_t top_steps = 16;
constexpr std::uint64_t min_top_step = 1 << 20;
// A run that takes less than one part in this many of the room is not worth a walk through its
// plan.
constexpr std::uint64_t large_run_share = 16;

RequestSizes sizes_of(const RunShape& shape) {
  return {.values = {shape.digest.elements},
          .lengths = {shape.dims().begin(), shape.dims().end()},
          .numbers = {shape.numbers.begin(), shape.numbers.end()},
          .volume = shape.digest.elements};
}

/// A run that is a request of its own.
class RunRequest final : public RequestState {
 public:
  RunRequest(const std::shared_ptr<RunOwner>& owner, RequestKinds& kinds, const RunShape& shape)
      : RequestState({owner, &kinds}, kinds.of_runs(), sizes_of(shape), {}, shape.threads),
        owner_(*owner),
        shape_(shape) {}

  bool is_run() const override { return true; }

 private:
  std::optional<RunNeeds> run_needs(std::uint64_t room) override {
    const auto [estimate, schedule] = owner_.outlook(shape_);
    RunNeeds needs{estimate.certain_bytes, estimate.likely_bytes};
    if (!schedule) return needs;
    needs.planned_bytes = schedule->arena_bytes + schedule->output_bytes;
    if (needs.planned_bytes < room / large_run_share) return needs;
    // The gate hears of the top late, by up to one step.
    const std::uint64_t step = std::max(schedule->arena_bytes / top_steps, min_top_step);
    const std::uint64_t peak = planned_peak_of(*schedule);
    needs.planned_bytes =
        std::min(needs.planned_bytes, peak + std::min(step, schedule->output_bytes));
    return needs;
  }

  std::uint64_t input_bytes() const override try {
    return input_bytes_of(shape_.shape());
  } catch (const std::bad_alloc&) {
    return 0;
  }
  std::string subject() const override { return to_string(shape_.shape()); }
  std::string advice(const Refusal& refusal) override { return owner_.advice_on(shape_, refusal); }

  RunOwner& owner_;
  const RunShape shape_;
};

}  // namespace

RunShare::RunShare(const std::shared_ptr<RunOwner>& owner, const RunShape& shape,
                   const RunShare* outer)
    : runtime_(owner->runtime()) {
  RequestKinds* const kinds = owner->request_kinds();
  forget_latest_refusal();
  std::shared_ptr<RequestState> request = current_request();
  if (!request || !request->try_join()) {
    if (kinds == nullptr) return;
    request = std::make_shared<RunRequest>(owner, *kinds, shape);
    request->enter();
    is_own_ = true;
  }
  request_ = std::move(request);
  if (outer != nullptr && outer->request_ == request_) return;
  thread_.emplace(*request_);
  // A run needs no turn if it works for one that has a turn.
  const bool is_counted = kinds != nullptr && kinds->account.limits.turns == Limits::Turns::counted;
  if (!is_counted || (!is_own_ && request_->is_run())) return;
  try {
    runtime_.gate.take_turn(turn_.emplace(*request_, &kinds->account));
  } catch (...) {
    leave();
    throw;
  }
}

// A run that fails inside a request need not fail the request, which may catch the error.
void RunShare::leave() noexcept {
  if (turn_) runtime_.gate.end_turn(*turn_);
  thread_.reset();
  if (request_) request_->release(completed_ || !is_own_);
}

Grant RunShare::take(std::uint64_t size, Need need) {
  if (!runtime_.gate.stops_tensors()) return {};
  // Signal handlers may run while it waits, in the middle of this run's allocation. They must not
  // reach the run.
  struct HiddenRun {
    RunState* const run = std::exchange(innermost_run, nullptr);
    ~HiddenRun() { innermost_run = innermost_run != nullptr ? innermost_run : run; }
  } const hidden;
  return runtime_.gate.take(request_.get(), size, need);
}

void RunShare::note_arena(const Schedule& schedule, const Lease& lease) {
  lease_ = &lease;
  top_step_ = std::max(schedule.arena_bytes / top_steps, min_top_step);
  top_to_report_ = less(schedule.arena_bytes, top_step_);
  bytes_beyond_arena_ = schedule.output_bytes + (is_own_ ? request_->slack_bytes() : 0);
}

void RunShare::lower_arena(std::uint64_t top) {
  top_to_report_ = less(top, top_step_);
  runtime_.gate.shrink(lease_, std::max(top, slot_alignment));
  runtime_.pool.reclaim();
  is_own_ ? runtime_.gate.lower(*request_, top + bytes_beyond_arena_) : runtime_.gate.note_freed();
}

void RunShare::give_up_arena() {
  top_to_report_ = 0;
  if (lease_ != nullptr) runtime_.gate.shrink(std::exchange(lease_, nullptr), 0);
}

}  // namespace memplan::detail
