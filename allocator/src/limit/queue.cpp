#include "limit/queue.h"

#include <algorithm>

namespace memplan::detail {
namespace {

using ClaimState = Claim::State;

// Then the first in line holds the others back, unless they take nothing that it will need.
constexpr std::uint32_t max_times_overtaken = 16;

// Runs that have done no work for this long may be waiting for one in the queue. After the first,
// any claim that fits may start. After the second, one that does not fit is refused.
constexpr Seconds short_stall{0.25};
constexpr Seconds long_stall{10};

// With no run left to make room, the callers of earlier ones have this long to drop their outputs.
constexpr Seconds time_to_drop_outputs{0.2};

// With each run, a tenant forgets one part in this many of what nested runs needed.
constexpr std::uint64_t nested_forgetting_share = 8;

std::uint64_t wanted_by(const Claim& claim) {
  return claim.demand.bytes + (claim.state == ClaimState::waiting ? claim.tenant->nested_bytes : 0);
}

bool is_working_alone(const Claim& claim) {
  return claim.is_alone && claim.idle_for < short_stall;
}

}  // namespace

void Queue::add(Claim& claim) {
  claim.state = ClaimState::waiting;
  claim.number = ++arrivals_;
  claim.is_nested = std::ranges::count(running_, claim.thread, &Claim::thread) > 0;
  waiting_.push_back(claim);
}

void Queue::ask_again(Claim& claim) {
  claim.state = ClaimState::growing;
  claim.refusal = Refusal::none;
  claim.size -= std::min(claim.size, claim.promised.exchange(0, std::memory_order_relaxed));
}

void Queue::withdraw(Claim& claim) {
  if (claim.state == ClaimState::waiting) waiting_.erase(waiting_.iterator_to(claim));
  claim.state = claim.state == ClaimState::waiting ? ClaimState::outside : ClaimState::running;
  if (short_of_memory_ == &claim) short_of_memory_ = nullptr;
}

void Queue::remove(Claim& claim) {
  if (claim.is_pending()) withdraw(claim);
  if (claim.state == ClaimState::outside) return;
  running_.erase(running_.iterator_to(claim));
  claim.state = ClaimState::outside;
  Tenant& tenant = *claim.tenant;
  --tenant.running;
  const std::uint64_t forgotten =
      (tenant.nested_bytes + nested_forgetting_share - 1) / nested_forgetting_share;
  tenant.nested_bytes = std::max(claim.nested_bytes, tenant.nested_bytes - forgotten);
}

void Queue::keep_only_thread(System::ThreadId thread, System::ThreadId its_new_id) {
  for (Claims* claims : {&waiting_, &running_}) {
    for (auto next = claims->begin(); next != claims->end();) {
      Claim& claim = *next++;
      claim.thread == thread ? void(claim.thread = its_new_id) : remove(claim);
    }
  }
}

bool Queue::is_held_up(const Claim& claim) const {
  const auto holds_it_up = [&](const Claim& other) {
    return other.thread == claim.thread && other.is_pending();
  };
  return std::ranges::any_of(running_, holds_it_up) || std::ranges::any_of(waiting_, holds_it_up);
}

bool Queue::is_stuck() const {
  return std::ranges::all_of(running_, [this](const Claim& claim) { return is_held_up(claim); });
}

// Among the running claims that `counts` picks. One that the queue itself holds up does no work.
std::optional<Seconds> Queue::least_idle_time(auto counts) const {
  std::optional<Seconds> least;
  for (const Claim& claim : running_) {
    if (!counts(claim) || (least && *least <= claim.idle_for) || is_held_up(claim)) continue;
    least = claim.idle_for;
    if (*least < short_stall) break;
  }
  return least;
}

// Runs that started beside it come and go, and would hide that the earlier ones have stopped.
Seconds Queue::idle_time_before(const Claim& head, bool counts_all) const {
  const auto is_earlier = [&](const Claim& other) { return other.passed != head.number; };
  counts_all |= std::ranges::none_of(running_, is_earlier);
  return least_idle_time([&](const Claim& other) { return counts_all || is_earlier(other); })
      .value_or(Seconds(0));
}

std::uint64_t Queue::margins_with(const Claim& claim) const {
  return run_margin * (running_.size() + (claim.state == ClaimState::waiting ? 1 : 0));
}

// A run can use what was promised to those that it is nested in, as they cannot meanwhile.
bool Queue::fits(const Claim& claim, std::uint64_t bytes, const Supply& supply) const {
  std::uint64_t load = supply.used + margins_with(claim) + bytes;
  for (const Claim& other : running_) {
    if (other.thread != claim.thread) load += other.promised.load(std::memory_order_relaxed);
  }
  return load <= supply.room;
}

bool Queue::has_slot(const Claim& claim) const {
  if (claim.max_runs == 0 || claim.tenant->running < claim.max_runs) return true;
  return least_idle_time([&](const Claim& other) { return other.tenant == claim.tenant; }) >=
         short_stall;
}

// It is free if the head will still fit once the runs from before have ended.
bool Queue::may_overtake(Claim& claim, Claim& head, const Supply& supply) {
  std::uint64_t beside = wanted_by(head) + wanted_by(claim) + 2 * run_margin;
  bool has_earlier_runs = false;
  for (const Claim& other : running_) {
    has_earlier_runs |= other.passed != head.number;
    if (other.passed == head.number) beside += other.size + run_margin;
  }
  if (head.demand.is_known && has_earlier_runs && beside <= supply.room) {
    claim.passed = head.number;
    return true;
  }
  if (head.times_overtaken == max_times_overtaken) return false;
  ++head.times_overtaken;
  return true;
}

bool Queue::has_stayed_stuck(Claim& claim, const Supply& supply) const {
  if (claim.stuck_at_grant != grants_) claim.stuck_since = supply.now;
  claim.stuck_at_grant = grants_;
  return supply.is_final && supply.now - claim.stuck_since >= time_to_drop_outputs;
}

// These hold memory while they wait, so they go before all others.
void Queue::for_each_urgent(auto visit) {
  for (Claims* claims : {&running_, &waiting_}) {
    for (auto next = claims->begin(); next != claims->end();) {
      Claim& claim = *next++;
      if (claim.state == ClaimState::growing || (claim.is_pending() && claim.is_nested))
        visit(claim);
    }
  }
}

// True if it changed something that calls for another look.
bool Queue::serve_urgent(const Supply& supply) {
  Claim* last = nullptr;
  for_each_urgent([&](Claim& claim) {
    if (fits(claim, wanted_by(claim), supply)) return grant(claim, wanted_by(claim));
    if (short_of_memory_ == nullptr) short_of_memory_ = &claim;
    last = &claim;
  });
  if (last == nullptr) return false;
  const std::optional<Seconds> idle = least_idle_time([](const Claim&) { return true; });
  if (idle && *idle < short_stall) return false;

  // No run is on its way to making room, so what was promised to them counts for nothing.
  bool has_granted = false;
  for_each_urgent([&](Claim& claim) {
    if (has_granted || supply.used + margins_with(claim) + claim.demand.least_bytes > supply.room)
      return;
    grant(claim, claim.demand.least_bytes);
    has_granted = true;
  });
  if (has_granted) return true;
  if (idle ? *idle < long_stall || !supply.is_final : !has_stayed_stuck(*last, supply))
    return false;
  refuse(*last, idle ? Refusal::stalled : Refusal::no_room);
  return true;
}

bool Queue::try_to_start(Claim& claim, Claim* head, bool is_stalled, const Supply& supply) {
  const bool fits_in_full = claim.demand.is_known && fits(claim, wanted_by(claim), supply);
  if (!running_.empty() && !is_stalled) {
    if (!fits_in_full || std::ranges::any_of(running_, is_working_alone)) return false;
  } else if (!fits_in_full && !fits(claim, claim.demand.least_bytes, supply)) {
    return false;
  }
  if (head != nullptr && !is_stalled && !may_overtake(claim, *head, supply)) return false;
  claim.is_alone = !fits_in_full;
  grant(claim, fits_in_full ? wanted_by(claim) : claim.demand.least_bytes);
  return true;
}

// True if it changed something that calls for another look.
bool Queue::admit(const Supply& supply) {
  const bool is_behind_urgent = short_of_memory_ != nullptr;
  Claim* head = nullptr;  // The first that waits for memory.
  Seconds idle{0};
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Claim& claim = *next++;
    if (claim.is_nested) continue;
    if (claim.demand.least_bytes + run_margin > supply.best_room) {
      if (supply.is_final) refuse(claim, Refusal::too_large);
      continue;
    }
    if (!has_slot(claim)) continue;
    if (head == nullptr) idle = idle_time_before(claim, is_behind_urgent);
    // Runs that started now would hide the stall from the decision that is to refuse.
    if (idle >= long_stall && (head != nullptr || is_behind_urgent)) break;
    const bool is_stalled = idle >= short_stall;
    if ((!is_behind_urgent || is_stalled) && try_to_start(claim, head, is_stalled, supply)) {
      idle = Seconds(0);
    } else if (head == nullptr) {
      head = &claim;
    }
  }
  if (head == nullptr || is_behind_urgent) return false;
  short_of_memory_ = head;
  if (running_.empty() ? !has_stayed_stuck(*head, supply) : !supply.is_final || idle < long_stall)
    return false;
  refuse(*head, running_.empty() ? Refusal::no_room : Refusal::stalled);
  return true;
}

bool Queue::refuse_overdue(const Supply& supply) {
  bool has_refused = false;
  for (Claims* claims : {&running_, &waiting_}) {
    for (auto next = claims->begin(); supply.is_final && next != claims->end();) {
      Claim& claim = *next++;
      if (!claim.is_pending() || claim.deadline > supply.now) continue;
      refuse(claim, Refusal::timed_out);
      has_refused = true;
    }
  }
  return has_refused;
}

void Queue::decide(const Supply& supply) {
  do {
    short_of_memory_ = nullptr;
  } while (serve_urgent(supply) || admit(supply) || refuse_overdue(supply));
}

void Queue::grant(Claim& claim, std::uint64_t bytes) {
  const bool is_starting = claim.state == ClaimState::waiting;
  withdraw(claim);
  if (is_starting) {
    claim.state = ClaimState::running;
    running_.push_back(claim);
    ++claim.tenant->running;
  }
  claim.size += bytes;
  claim.promised.store(bytes, std::memory_order_relaxed);
  for (Claim& other : running_) {
    if (other.thread != claim.thread) continue;
    other.idle_for = Seconds(0);
    if (other.number < claim.number) other.nested_bytes = std::max(other.nested_bytes, claim.size);
  }
  ++grants_;
  on_answer_(claim);
}

void Queue::refuse(Claim& claim, Refusal why) {
  withdraw(claim);
  claim.refusal = why;
  for (Claim& other : running_) {
    if (other.thread == claim.thread) other.idle_for = Seconds(0);
  }
  on_answer_(claim);
}

}  // namespace memplan::detail
