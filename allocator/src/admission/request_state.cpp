#include "admission/request_state.h"

#include <algorithm>

namespace memplan::detail {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// More than any room, so that nothing starts beside it.
constexpr std::uint64_t all_the_room = std::uint64_t{1} << 44;
// A request whose heap is in doubt is measured alone if that may be one part in this many of the
// room. A doubt that rests on no measurement takes at most one part in the second.
constexpr std::uint64_t heap_share_to_measure = 16;
constexpr std::uint64_t unfounded_heap_share = 4;

}  // namespace

RequestState::RequestState(std::shared_ptr<RequestKinds> kinds, RequestKind& its_kind,
                           RequestSizes sizes, std::string name)
    : Reservation(&kinds->account, its_kind.in_queue),
      kinds_(std::move(kinds)),
      history_(its_kind.history),
      sizes_(std::move(sizes)),
      name_(std::move(name)),
      forks_(gate().forks()) {}

RequestState::~RequestState() {
  end(false);
}

// Only what is certain goes into least_bytes, since only that may refuse the request. The exception
// is malloc's memory, which cannot be stopped halfway.
Reservation::Estimate RequestState::estimate(std::uint64_t room) {
  const std::optional<RunNeeds> run = run_needs(room);
  const RequestHistory::Forecast known = history_.forecast(sizes_);
  const HeapHistory::Forecast& heap = known.heap;
  std::optional<std::uint64_t> likely = run ? run->likely_bytes : std::nullopt;
  if (known.tensors && (likely || !run))
    likely = std::max(likely.value_or(0), known.tensors->bytes);

  Demand asked{
      .bytes = likely.value_or(0),
      .heap_bytes = Gate::request_margin_bytes +
                    std::min(heap.bytes, heap.is_founded ? room : room / unfounded_heap_share),
      .least_bytes =
          std::max({known.certain_bytes, heap.least_bytes, run ? run->certain_bytes : 0}),
      .explores = !likely || known.has_new_numbers || (known.tensors && known.tensors->is_guess)};
  if (run && run->planned_bytes + asked.heap_bytes <= room) {
    asked.bytes = std::max(asked.bytes, run->planned_bytes);
    asked.lead_in_bytes = known.tensors ? 0 : run->lead_in_bytes;
  }
  slack_bytes_.store(run ? less(asked.bytes, run->planned_bytes) : 0, relaxed);
  const bool is_likely_too_large = asked.bytes > room;
  if (is_likely_too_large) {
    // It reserves nothing, so that finding out costs others the least.
    asked.bytes = asked.lead_in_bytes = 0;
    asked.explores = true;
    // With its tensors against it too, the benefit of the doubt is not worth a kill.
    if (sizes_.are_given && heap.is_founded && heap.bytes > room) {
      asked.least_bytes = std::max(asked.least_bytes, heap.bytes);
    }
  }
  if (heap.wants_measuring && (sizes_.are_given || heap.is_founded) &&
      heap.bytes >= room / heap_share_to_measure) {
    asked = {all_the_room, Gate::request_margin_bytes, asked.least_bytes, 0, true};
  }
  asked.is_likely_too_large = is_likely_too_large;
  wants_measuring_.store(heap.wants_measuring, relaxed);
  was_found_out_before_.store(known.certain_bytes > 0, relaxed);
  return {asked,
          likely ? std::max(*likely + (heap.is_founded ? heap.bytes : 0), asked.least_bytes) : 0};
}

std::string RequestState::subject() const {
  // What follows in brackets tells kinds of call apart, and means nothing to a reader.
  std::string text = name_.substr(0, name_.find('(')) + "(";
  for (const std::uint64_t value : sizes_.values) {
    text += (text.back() == '(' ? "" : ", ") + std::to_string(value);
  }
  return text + ")";
}

MemoryLimitError RequestState::error_for(const Refusal& refusal) {
  if (refusal.answer == Wait::Answer::no_room && refusal.reached_bytes > 0) {
    too_large_bytes_.store(refusal.reached_bytes, relaxed);
  } else if (refusal.answer == Wait::Answer::no_room && was_found_out_before_.load(relaxed)) {
    history_.note_refused(sizes_);
  }
  kinds_->note_refusal();
  return refusal.error(subject(), advice(refusal));
}

void RequestState::enter(int threads) try {
  gate().enter(*this, threads);
  finish_entering();
} catch (...) {
  end(false);
  throw;
}

bool RequestState::enter_later(std::function<void()> on_answer) {
  return gate().enter_later(*this, std::move(on_answer));
}

void RequestState::finish_entering() try {
  if (!is_run()) gate().check_answer(*this);
  if (const auto level =
          wants_measuring_.load(relaxed) ? gate().begin_measuring(*this) : std::nullopt) {
    history_.settle(*level, false);
    gate().refuse_if_hopeless(*this);
  }
  users_.store(1, std::memory_order_release);
} catch (...) {
  end(false);
  throw;
}

bool RequestState::try_join() {
  std::uint64_t users = gate().forks() == forks_ ? users_.load(relaxed) : 0;
  while (users > 0 && !users_.compare_exchange_weak(users, users + 1, std::memory_order_acquire)) {
  }
  return users > 0;
}

void RequestState::release(bool completed) noexcept {
  if (!completed) has_failed_.store(true, relaxed);
  if (users_.load(relaxed) > 0 && users_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  end(!has_failed_.load(relaxed));
}

void RequestState::end(bool completed) noexcept {
  if (has_ended_.exchange(true, relaxed)) return;
  try {
    const auto departure = gate().has_limit() ? gate().departure_of(*this) : std::nullopt;
    if (departure) learn(*departure, completed);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only a lesson is lost.
  }
  gate().leave(*this, completed);
}

// A run's own tensors are its plan's business. It is learned here only for what ran inside it.
void RequestState::learn(const Gate::Departure& departure, bool completed) {
  RequestHistory::Outcome outcome{
      .completed = completed, .too_large_bytes = completed ? 0 : too_large_bytes_.load(relaxed)};
  if (!is_run() || is_shared_.load(relaxed)) outcome.tensor_bytes = departure.peak_bytes;
  const std::optional<HeapHistory::Measurement>& heap = departure.heap;
  const bool passed_its_estimate =
      heap && !demand.explores && heap->peak_bytes > heap->start_bytes + demand.heap_bytes;
  if (heap && ((heap->was_trimmed && completed) || passed_its_estimate)) outcome.heap = heap;
  if (history_.learn(sizes_, outcome)) kinds_->lessons.fetch_add(1, relaxed);
  // A run has freed all of its own by now, while a scope's variables outlive the scope.
  if (outcome.heap && is_run()) history_.settle(gate().trim_heap(), true);
}

}  // namespace memplan::detail
