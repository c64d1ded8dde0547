#include "admission/request_state.h"

#include <algorithm>

namespace memplan::detail {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// A guess at the heap takes at most one part in this many of the room. From one part in the second,
// it makes the request unknown.
constexpr std::uint64_t guessed_heap_share = 4;
constexpr std::uint64_t notable_heap_share = 16;

}  // namespace

RequestState::RequestState(std::shared_ptr<RequestKinds> kinds, RequestKind& its_kind,
                           RequestSizes sizes, std::string name, int its_threads)
    : Permit(kinds->account.gate, &kinds->account),
      kinds_(std::move(kinds)),
      history_(its_kind.history),
      sizes_(std::move(sizes)),
      name_(std::move(name)),
      intra_op_threads_(std::max(its_threads, 1)),
      forks_(gate.forks()) {
  kind = &its_kind.in_queue;
}

// Only what is certain may refuse the request. The rest is cut to what the room could hold.
Permit::Estimate RequestState::estimate(std::uint64_t room) {
  const std::optional<RunNeeds> run = gate.has_limit() ? run_needs(room) : std::nullopt;
  const RequestHistory::Forecast known = history_.forecast(sizes_);
  const HeapHistory::Forecast& heap = known.heap;
  std::optional<std::uint64_t> likely = run ? run->likely_bytes : std::nullopt;
  if (known.tensors && (likely || !run))
    likely = std::max(likely.value_or(0), known.tensors->amount);
  const std::uint64_t certain = std::max(heap.certain_bytes, run ? run->certain_bytes : 0);

  // One that is likely to be too large reserves nothing, so that finding out costs others the
  // least.
  const bool is_too_large = likely > room;
  const std::uint64_t planned = run && run->planned_bytes <= room ? run->planned_bytes : 0;
  const std::uint64_t tensors = is_too_large ? 0 : std::max(likely.value_or(0), planned);
  Demand asked{.bytes = std::min(tensors + Gate::request_margin_bytes, room),
               .least_bytes = std::max(
                   certain, as_amount(std::min<double>(heap.seen_bytes, room) / forecast_margin)),
               .is_unknown = !likely || is_too_large || known.has_new_numbers ||
                             (known.tensors && known.tensors->is_guess) ||
                             (heap.is_guess && heap.bytes >= room / notable_heap_share)};
  asked.heap_bytes = std::min(
      heap.bytes, heap.is_guess ? std::min(room / guessed_heap_share, room - asked.bytes) : room);
  asked.bytes = std::max<std::uint64_t>(std::min(asked.bytes, room - asked.heap_bytes), 1);
  slack_bytes_ = less(asked.bytes, planned);
  wants_measuring_ = heap.wants_measuring || (heap.is_guess && asked.is_unknown);
  return {.demand = asked,
          .certain_bytes = certain,
          .certain_heap_bytes = heap.certain_bytes,
          .likely_bytes = likely ? std::max(*likely + heap.seen_bytes, certain) : 0,
          .work = known.work.value_or(Seconds::max()),
          .threads = intra_op_threads_};
}

std::string RequestState::subject() const {
  std::string text = std::string(name()) + "(";
  for (const std::uint64_t value : sizes_.values) {
    text += (text.back() == '(' ? "" : ", ") + std::to_string(value);
  }
  return text + ")";
}

MemoryLimitError RequestState::error_for(const Refusal& refusal) {
  kinds_->note_refusal();
  return refusal.error(subject(), advice(refusal));
}

void RequestState::enter() try {
  gate.enter(*this);
  begin();
} catch (...) {
  end(false);
  throw;
}

std::optional<Seconds> RequestState::try_enter(std::function<void()> on_answer) try {
  const std::optional<Seconds> longest = gate.try_enter(*this, std::move(on_answer));
  if (!longest) begin();
  return longest;
} catch (...) {
  end(false);
  throw;
}

// Only now does it show what the previous request gave back, which may prove this one too large.
void RequestState::begin() {
  if (const auto outside = wants_measuring_ ? gate.begin_measuring(*this) : std::nullopt) {
    history_.settle(*outside, false);
    gate.reconsider(*this);
  }
  holders_.store(1, std::memory_order_release);
}

bool RequestState::try_join() {
  std::uint64_t holders = gate.forks() == forks_ ? holders_.load(relaxed) : 0;
  while (holders > 0 &&
         !holders_.compare_exchange_weak(holders, holders + 1, std::memory_order_acquire)) {
  }
  if (holders > 0) was_joined_.store(true, relaxed);
  return holders > 0;
}

void RequestState::release(bool completed) noexcept {
  if (!completed) has_failed_.store(true, relaxed);
  if (holders_.load(relaxed) > 0 && holders_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  end(!has_failed_.load(relaxed));
}

// A run's own tensors are its plan's business. It is learned here only for what ran inside it.
void RequestState::end(bool completed) noexcept {
  if (has_ended_.exchange(true, relaxed)) return;
  try {
    if (const std::optional<Gate::Departure> departure = gate.departure_of(*this)) {
      RequestHistory::Outcome outcome{.completed = completed, .work = departure->work};
      if (gate.has_limit() && (!is_run() || was_joined_.load(relaxed)))
        outcome.tensor_bytes = departure->peak_bytes;
      if (completed) outcome.heap = departure->heap;
      if (history_.learn(sizes_, outcome)) kinds_->lessons.fetch_add(1, relaxed);
      // A run has freed all of its own by now, while a scope's variables outlive the scope.
      if (outcome.heap && outcome.heap->is_firm && is_run())
        history_.settle(gate.trim_heap(), true);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only a lesson is lost.
  }
  gate.leave(*this, completed);
}

}  // namespace memplan::detail
