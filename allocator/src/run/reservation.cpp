#include "run/reservation.h"

#include <algorithm>

#include "base/host_pause.h"
#include "base/range.h"
#include "base/units.h"
#include "memplan/memory_limit_error.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// Above any machine's memory, and safe to add up.
constexpr std::uint64_t max_demand = std::uint64_t{1} << 56;

std::uint64_t counted_size(std::uint64_t size) {
  return round_up(std::min(size, max_demand), slot_alignment);
}

// Signal handlers run in the middle of this run's allocation, so they must not reach the run.
bool is_interrupted(const HostPause& pause) {
  RunState* const run = std::exchange(innermost_run, nullptr);
  const bool has_raised = pause.is_interrupted();
  if (innermost_run == nullptr) innermost_run = run;
  return has_raised;
}

std::string cause_of(const Gate::Verdict& verdict, Seconds max_wait) {
  const std::string limit = "memory_limit is " + in_megabytes(verdict.limit_bytes);
  const std::string held = in_megabytes(verdict.outside_bytes);
  if (verdict.refusal == Refusal::timed_out) {
    return "it waited past max_wait_seconds, " + in_seconds(max_wait.count()) +
           (verdict.limit_bytes != 0 ? ". " + limit : ", for one of max_concurrent_runs");
  }
  if (verdict.outside_bytes >= verdict.limit_bytes) {
    return limit + ", which is below the " + held + " that the process already holds";
  }
  std::string account = limit + ", of which the process holds " + held + " outside runs";
  if (verdict.refusal == Refusal::too_large) return account;
  return account + ", and tensors hold " + in_megabytes(verdict.used_bytes) +
         (verdict.refusal == Refusal::stalled
              ? ". The open runs have stopped, and may be waiting for this one"
              : ". No run is left to make room");
}

}  // namespace

Reservation::~Reservation() {
  gate_.count_unpooled(-static_cast<std::int64_t>(unpooled_bytes_));
  gate_.leave(ticket_);
}

void Reservation::throw_if_refused(const Demand& demand) const {
  const Gate::Verdict& verdict = ticket_.verdict();
  if (verdict.refusal == Refusal::none) return;
  const std::string need = verdict.granted_bytes > 0
                               ? "at least " + in_megabytes(verdict.granted_bytes + demand.bytes)
                               : in_megabytes(demand.bytes);
  throw MemoryLimitError(MemoryLimitError::prefix + (" for " + to_string(request_.shape())) +
                         (demand.bytes > 0 ? ", which needs " + need : "") + ": " +
                         cause_of(verdict, member_.limits.max_wait));
}

void Reservation::await(Demand demand, const std::function<Demand()>& ask_again) try {
  const HostPause pause;
  while (!gate_.wait(ticket_, demand)) {
    if (is_interrupted(pause)) throw Interrupted();
    if (!demand.is_known) demand = ask_again();
  }
  throw_if_refused(demand);
} catch (...) {
  gate_.withdraw(ticket_);
  throw;
}

void Reservation::enter(Demand demand, const std::function<Demand()>& ask_again) {
  if (!gate_.enter(ticket_, member_, demand, request_.threads)) await(demand, ask_again);
}

void Reservation::ask_for(std::uint64_t size) {
  if (!gate_.ask_for(ticket_, size)) await({size, size}, {});
}

Pool::Result Reservation::take_from_pool(std::uint64_t size, std::uint64_t pool_budget,
                                         const std::function<Pool::Result(std::uint64_t)>& take) {
  if (!gate_.has_limit()) return take(pool_budget);
  size = counted_size(size);
  // The room may have shrunk since it was promised.
  for (bool must_ask = size > promised();; must_ask = true) {
    if (must_ask) ask_for(size);
    const std::uint64_t ceiling = gate_.pool_ceiling();
    const Pool::Result result = take(std::min(pool_budget, ceiling));
    if (result == Pool::Result::granted) {
      promise(less(promised(), size));
      gate_.let_pool_settle();
    }
    if (result != Pool::Result::over_budget || pool_budget <= ceiling) return result;
  }
}

void Reservation::take_unpooled(std::uint64_t size) {
  size = counted_size(size);
  if (gate_.has_limit() && size > promised()) ask_for(size);
  unpooled_bytes_ += size;
  gate_.count_unpooled(static_cast<std::int64_t>(size));
  promise(less(promised(), size));
}

void Reservation::give_back(std::uint64_t size, bool was_unpooled) {
  size = counted_size(size);
  promise(promised() + size);
  if (!was_unpooled) return;
  unpooled_bytes_ -= size;
  gate_.count_unpooled(-static_cast<std::int64_t>(size));
}

}  // namespace memplan::detail
