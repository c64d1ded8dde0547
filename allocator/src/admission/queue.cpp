#include "admission/queue.h"

#include <algorithm>

#include "base/range.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;
using Purpose = Wait::Purpose;

// Requests may pass their estimates by one part in this many of the room, all together, before they
// have to take turns as the explorer. What they hold while they wait is lost to it.
constexpr std::uint64_t overrun_share = 16;
// Less than this is noise in the measurement, and no sign that memory is coming back.
constexpr std::uint64_t notable_bytes = 1 << 20;

// What a request that grows needs to hold: all that it was expected to, so that it asks only once.
std::uint64_t level_for(const Wait& growth) {
  return std::max(growth.ticket->wanted, growth.ticket->held + growth.size);
}

std::uint64_t covered_level_of(const Ticket& ticket) {
  return std::max(ticket.granted, ticket.held);
}

bool explores(const Wait& wait) {
  return wait.purpose == Purpose::start && wait.ticket->demand.explores;
}

std::uint64_t owed_to(const Ticket& ticket) {
  return ticket.demand.explores ? 0 : less(ticket.wanted, covered_level_of(ticket));
}

// Whether its request can be expected to end once it has what it asks for.
bool is_bounded(const Wait& wait) {
  return !wait.ticket->demand.explores &&
         (wait.purpose != Purpose::growth || level_for(wait) == wait.ticket->wanted);
}

// The least room in which it can take its next step.
std::uint64_t least_for(const Wait& wait) {
  if (wait.purpose != Purpose::start) return wait.size;
  return std::max<std::uint64_t>(wait.ticket->demand.least_bytes, 1);
}

std::uint64_t held_behind(const Wait& wait) {
  return wait.ticket->held + wait.own_bytes;
}

bool is_out_of_date(const Wait& wait) {
  return wait.purpose == Purpose::start && wait.version != wait.kind->version;
}

}  // namespace

// ---- Bookkeeping ----

void Queue::count(const Ticket& ticket, int sign, Totals& totals) const {
  const auto add = [sign](std::uint64_t& sum, std::uint64_t part) { sum += sign * part; };
  const std::uint64_t moves = ticket.is_blocked() ? 0 : 1;
  add(totals.admitted, 1);
  add(totals.moving, moves);
  add(totals.working_runs, ticket.working_runs);
  add(totals.explorers, ticket.is_explorer ? 1 : 0);
  add(totals.held, ticket.held);
  add(totals.promised, less(ticket.granted, ticket.held));
  add(totals.owed, owed_to(ticket));
  add(totals.heap, ticket.demand.heap_bytes);
  if (!ticket.is_explorer) add(totals.overrun, less(covered_level_of(ticket), ticket.wanted));
  if (ticket.overtook != era_) return;
  add(totals.overtaking, covered_level_of(ticket) + ticket.demand.heap_bytes);
  add(totals.overtakers_moving, moves);
}

// Every change to an admitted ticket goes through this, which keeps the totals true.
void Queue::change(Ticket& ticket, auto edit) {
  count(ticket, -1, totals_);
  edit();
  count(ticket, +1, totals_);
}

void Queue::link(Wait& wait) {
  Ticket& ticket = *wait.ticket;
  if (wait.purpose == Purpose::growth) {
    wait.asked = level_for(wait) - ticket.held;
    growing_.insert(wait);
  } else {
    wait.asked = wait.purpose == Purpose::start ? ticket.demand.total() : 0;
    Lane& lane = wait.kind->lanes[explores(wait) ? 1 : 0];
    if (!lane.is_linked()) lanes_.push_back(lane);
    lane.by_arrival.insert(wait);
    lane.by_size.insert(wait);
  }
  asked_bytes_ += wait.asked;
}

void Queue::unlink(Wait& wait) {
  asked_bytes_ -= wait.asked;
  if (wait.purpose != Purpose::growth) {
    Lane& lane = wait.kind->lanes[explores(wait) ? 1 : 0];
    lane.by_arrival.erase(lane.by_arrival.iterator_to(wait));
    lane.by_size.erase(lane.by_size.iterator_to(wait));
    if (lane.by_arrival.empty()) lanes_.erase(lanes_.iterator_to(lane));
  } else if (wait.by_size.is_linked()) {
    growing_.erase(growing_.iterator_to(wait));
  } else {
    overrunning_.erase(overrunning_.iterator_to(wait));
    --wait.kind->overrunning;
  }
}

void Queue::add(Wait& wait, Seconds now) {
  wait.answer = Answer::pending;
  wait.number = ++arrivals_;
  wait.since = now;
  if (Ticket& ticket = *wait.ticket; wait.purpose != Purpose::start) {
    wait.is_in_run &= ticket.working_runs > 0;  // A nested run may outlast the one that counted.
    change(ticket, [&] {
      ++ticket.waits;
      if (wait.is_in_run) --ticket.working_runs;
      // A promise that is too small to go on with would only keep others waiting.
      if (wait.purpose == Purpose::growth) ticket.granted = 0;
    });
    if (ticket.overtook != era_) standstill_since_ = now;
  }
  link(wait);
  ++waits_;
  if (wait.deadline < Seconds::max()) deadlines_.insert(wait);
  if (wait.own_bytes > 0 || wait.requests_held_up > 0) holders_.push_back(wait);
  held_by_waiting_threads_ += wait.own_bytes;
  requests_held_up_ += wait.requests_held_up;
}

void Queue::withdraw(Wait& wait) {
  unlink(wait);
  --waits_;
  if (wait.by_deadline.is_linked()) deadlines_.erase(deadlines_.iterator_to(wait));
  if (wait.among_holders.is_linked()) holders_.erase(holders_.iterator_to(wait));
  held_by_waiting_threads_ -= wait.own_bytes;
  requests_held_up_ -= wait.requests_held_up;
  if (wait.purpose == Purpose::start) return;
  Ticket& ticket = *wait.ticket;
  change(ticket, [&] {
    --ticket.waits;
    if (wait.is_in_run) ++ticket.working_runs;
  });
  ticket.has_moved.store(true, std::memory_order_relaxed);
}

void Queue::revise(Wait& wait, const Demand& demand) {
  unlink(wait);
  wait.ticket->demand = demand;
  wait.version = wait.kind->version;
  link(wait);
}

Wait* Queue::answer(Wait& wait, Answer answer) {
  withdraw(wait);
  wait.answer = answer;
  return &wait;
}

void Queue::hold(Ticket& ticket, std::uint64_t bytes) {
  change(ticket, [&] { ticket.held += bytes; });
}

void Queue::release(Ticket& ticket, std::uint64_t bytes) {
  change(ticket, [&] { ticket.held -= bytes; });
}

void Queue::lower(Ticket& ticket, std::uint64_t bytes) {
  change(ticket, [&] {
    ticket.granted = std::min(ticket.granted, bytes);
    ticket.wanted = std::min(ticket.wanted, bytes);
  });
}

void Queue::count_working_runs(Ticket& ticket, int change_in_runs) {
  change(ticket, [&] {
    ticket.working_runs =
        change_in_runs > 0 ? ticket.working_runs + 1 : less(ticket.working_runs, 1);
  });
}

void Queue::leave(Ticket& ticket, Seconds now) {
  count(ticket, -1, totals_);
  admitted_.erase(admitted_.iterator_to(ticket));
  if (ticket.kind->turns != nullptr) --ticket.kind->turns->taken;
  if (early_starter_ == &ticket) early_starter_ = nullptr;
  if (ticket.overtook != era_) standstill_since_ = now;
  moved_at_ = now;
}

void Queue::clear() {
  while (!growing_.empty()) answer(*growing_.begin(), Answer::stalled);
  while (!overrunning_.empty()) answer(*overrunning_.begin(), Answer::stalled);
  while (!lanes_.empty()) answer(*lanes_.front().by_arrival.begin(), Answer::stalled);
  while (!admitted_.empty()) leave(admitted_.front(), supply_.now);
}

// ---- What the decisions go by ----

std::int64_t Queue::free_bytes(const Supply& supply) const {
  return static_cast<std::int64_t>(supply.room - supply.used - totals_.promised - totals_.heap -
                                   supply.elsewhere.promised_bytes);
}

std::uint64_t Queue::growth_bytes() const {
  return growing_.empty() ? 0 : growing_.rbegin()->asked;
}

// Requests that have started go before all that have not.
std::int64_t Queue::free_for_starts() const {
  return free_bytes(supply_) -
         static_cast<std::int64_t>(std::max(growth_bytes(), supply_.elsewhere.growth_bytes));
}

std::uint64_t Queue::unreserved() const {
  return std::max<std::int64_t>(free_for_starts(), 0);
}

std::uint64_t Queue::untaken() const {
  return less(supply_.room, supply_.used);
}

// A request that may never give it back must leave others what they will come back for.
std::uint64_t Queue::owed_before(const Wait& wait) const {
  if (is_bounded(wait)) return 0;
  return totals_.owed + supply_.elsewhere.owed_bytes -
         (wait.ticket->is_admitted() ? owed_to(*wait.ticket) : 0);
}

const Wait* Queue::oldest() const {
  const Wait* oldest = nullptr;
  for (const Lane& lane : lanes_) {
    const Wait& front = *lane.by_arrival.begin();
    if (oldest == nullptr || front.number < oldest->number) oldest = &front;
  }
  return oldest;
}

Queue::First Queue::first_here() const {
  const Wait* const wait = oldest();
  return wait != nullptr ? First{wait->number, wait->since, wait->asked} : First{};
}

void Queue::note_first() {
  First first = first_here();
  if (supply_.elsewhere.first_since < first.since) {
    first = {0, supply_.elsewhere.first_since, supply_.elsewhere.first_bytes};
  }
  if (first.number != first_.number || first.since != first_.since) {
    ++era_;
    totals_.overtaking = totals_.overtakers_moving = 0;
    first_is_stuck_until_ = Seconds(0);
  }
  first_ = first;
}

Seconds Queue::explorer_wanted_since() const {
  if (!overrunning_.empty()) return Seconds(-1);  // Before all that have not started.
  Seconds since = Seconds::max();
  for (const Lane& lane : lanes_) {
    const Wait& front = *lane.by_arrival.begin();
    if (explores(front)) since = std::min(since, front.since);
  }
  return since;
}

bool Queue::may_explore() const {
  return totals_.explorers == 0 && supply_.elsewhere.explorer_kind == 0;
}

bool Queue::has_turn(const QueuedKind& kind) const {
  if (kind.turns == nullptr || kind.turns->most == 0) return true;
  const std::uint64_t sharers = kind.turns->shares_cores ? 1 + supply_.elsewhere.busy_queues : 1;
  return kind.turns->taken * sharers < kind.turns->most;
}

// Whether memory is all that a start or a turn could lack. A kind whose estimates are proving too
// low starts no more, since each would hold memory that the explorer may need.
bool Queue::is_open(const Wait& wait) const {
  if (!has_turn(*wait.kind) || wait.kind->overrunning > 0) return false;
  return !explores(wait) ||
         (may_explore() &&
          wait.since <= std::min(explorer_wanted_since(), supply_.elsewhere.explorer_wanted_since));
}

bool Queue::is_blocked_here() const {
  return totals_.moving <= requests_held_up_ && totals_.working_runs == 0;
}

// ---- Ordinary decisions ----

void Queue::make_explorer(Ticket& ticket) {
  change(ticket, [&] { ticket.is_explorer = true; });
  explorer_kind_ = ticket.kind->id;
}

Wait* Queue::grow(Wait& wait, std::uint64_t level) {
  Ticket& ticket = *wait.ticket;
  change(ticket, [&] { ticket.granted = std::max(ticket.granted, level); });
  return answer(wait, Answer::granted);
}

Wait* Queue::start(Wait& wait, bool as_explorer) {
  if (is_out_of_date(wait)) return &wait;
  answer(wait, Answer::granted);
  if (wait.kind->turns != nullptr) ++wait.kind->turns->taken;
  if (wait.purpose == Purpose::turn) return &wait;
  Ticket& ticket = *wait.ticket;
  ticket.granted = ticket.wanted = ticket.demand.bytes;
  ticket.overtook = wait.number != first_.number ? era_ : 0;
  ticket.last_arrival = arrivals_;
  ticket.moved_at = moved_at_ = supply_.now;
  admitted_.push_back(ticket);
  count(ticket, +1, totals_);
  if (as_explorer) make_explorer(ticket);
  return &wait;
}

void Queue::complete_early_start() {
  if (early_starter_ == nullptr) return;
  Ticket& ticket = *early_starter_;
  if (ticket.waits > 0 || less(ticket.wanted, covered_level_of(ticket)) > unreserved()) return;
  change(ticket, [&] {
    ticket.granted = std::max(ticket.granted, ticket.wanted);
    ticket.is_explorer = false;
  });
  early_starter_ = nullptr;
}

// The smallest goes first. No request starts at their cost, so the largest has its turn too.
Wait* Queue::serve_growth() {
  while (!overrunning_.empty() && (may_explore() || overrunning_.begin()->ticket->is_explorer)) {
    Wait& next = *overrunning_.begin();
    make_explorer(*next.ticket);
    unlink(next);
    link(next);
  }
  while (!growing_.empty()) {
    Wait& wait = *growing_.begin();
    Ticket& ticket = *wait.ticket;
    const std::uint64_t level = level_for(wait);
    const std::uint64_t overrun = less(level, std::max(ticket.wanted, covered_level_of(ticket)));
    if (!ticket.is_explorer && overrun > 0 &&
        totals_.overrun + overrun > supply_.whole_room / overrun_share) {
      if (may_explore()) {
        make_explorer(ticket);
      } else if (wait.is_optional) {
        return answer(wait, Answer::no_room);
      } else {
        growing_.erase(growing_.begin());
        overrunning_.insert(wait);
        ++wait.kind->overrunning;
        continue;
      }
    }
    // What it has taken from malloc is measured by now, and must not count against it twice.
    const std::int64_t spare =
        free_bytes(supply_) + static_cast<std::int64_t>(ticket.demand.heap_bytes) -
        static_cast<std::int64_t>(less(level, covered_level_of(ticket)) + owed_before(wait));
    if (spare < 0 || wait.size > untaken()) return nullptr;
    // An explorer that is given only what it asks for would queue again at each allocation.
    const bool keeps_growing = ticket.is_explorer && level > ticket.wanted;
    const std::uint64_t ahead = less(spare, ticket.demand.heap_bytes);
    return grow(wait, level + (keeps_growing ? std::min(level / 2, ahead) : 0));
  }
  return nullptr;
}

// Each lane offers its front, or else its largest that fits. The earliest of those is chosen.
Wait* Queue::largest_that_fits(std::uint64_t bytes) {
  Wait* chosen = nullptr;
  for (Lane& lane : lanes_) {
    Wait* wait = &*lane.by_arrival.begin();
    if (!is_open(*wait)) continue;
    if (wait->asked > bytes) {
      const auto above = lane.by_size.upper_bound({bytes, UINT64_MAX});
      if (explores(*wait) || above == lane.by_size.begin()) continue;
      wait = &*std::prev(above);
    }
    if (chosen == nullptr || wait->number < chosen->number) chosen = wait;
  }
  return chosen;
}

// Others may start before the first in line while it has to wait for earlier requests anyway. Once
// only they are in its way, no more do. So it waits for one generation of them at most.
Wait* Queue::overtake() {
  const QueueSummary& elsewhere = supply_.elsewhere;
  const std::uint64_t overtaking = totals_.overtaking + elsewhere.overtaking_bytes;
  const std::int64_t spare = free_for_starts() - static_cast<std::int64_t>(first_.bytes);
  if (supply_.now < first_is_stuck_until_) return largest_that_fits(unreserved());
  const bool earlier_ones_move =
      totals_.moving - totals_.overtakers_moving + elsewhere.earlier_moving > 0;
  if (spare + static_cast<std::int64_t>(overtaking) >= 0 || !earlier_ones_move) {
    return largest_that_fits(std::max<std::int64_t>(spare, 0));
  }
  // These delay nobody: the first in line will fit beside them when the earlier ones have ended.
  const std::uint64_t harmless =
      less(supply_.whole_room, less(supply_.used, totals_.held) + overtaking + first_.bytes);
  if (Wait* const wait = largest_that_fits(std::min(harmless, unreserved()))) return wait;
  return largest_that_fits(unreserved());
}

Wait* Queue::serve_start() {
  Wait* const head = oldest();
  if (head == nullptr || is_out_of_date(*head)) return head;
  const bool is_next = head->number == first_.number && is_open(*head);
  if (is_next && head->asked <= unreserved()) return start(*head, explores(*head));
  if (Wait* const other = overtake()) return start(*other, explores(*other));

  // Its peak comes late, so it can do the work before that while others pass theirs. It is the
  // explorer until it has the rest, so that no two requests wait for each other's room.
  Ticket& ticket = *head->ticket;
  const Demand& demand = ticket.demand;
  if (!is_next || head->purpose != Purpose::start || demand.lead_in_bytes == 0 || !may_explore() ||
      is_blocked_here() || totals_.owed + supply_.elsewhere.owed_bytes > 0 ||
      demand.lead_in_bytes + demand.heap_bytes > unreserved()) {
    return nullptr;
  }
  const std::uint64_t for_now = unreserved() - demand.heap_bytes;
  start(*head, true);
  change(ticket, [&] { ticket.granted = for_now; });
  ticket.started_early = true;
  early_starter_ = &ticket;
  return head;
}

// ---- A standstill: no request can move, so promises count for nothing ----

Wait* Queue::force(Wait& wait) {
  if (wait.purpose != Purpose::growth) return start(wait, wait.purpose == Purpose::start);
  Ticket& ticket = *wait.ticket;
  if (early_starter_ == &ticket) early_starter_ = nullptr;
  make_explorer(ticket);
  return grow(wait, level_for(wait));
}

// Until `is_late`, memory may still be on its way back, and the explorer should be first to get it.
Wait* Queue::move_at_standstill(Wait& first, bool is_late) {
  for (Wait& wait : growing_) {
    if (is_bounded(wait) && wait.asked <= untaken()) return grow(wait, level_for(wait));
  }
  for (Wait& wait : growing_) {
    const bool is_next = wait.ticket->is_explorer || may_explore();
    if (is_late ? wait.size <= untaken() : is_next && wait.size + owed_before(wait) <= untaken()) {
      return force(wait);
    }
    if (wait.is_optional) return answer(wait, Answer::no_room);
  }
  for (auto wait = overrunning_.begin(); is_late && wait != overrunning_.end(); ++wait) {
    if (wait->size <= untaken()) return force(*wait);
  }
  // These bring inputs with them, whose memory the first in line may need.
  if (!is_late && first.asked <= supply_.whole_room) {
    for (Wait& wait : holders_) {
      if (wait.purpose == Purpose::start && !explores(wait) && has_turn(*wait.kind) &&
          wait.ticket->demand.heap_bytes > 0 && wait.asked <= untaken()) {
        return start(wait, false);
      }
    }
  }
  // It is only likely not to fit, or it wants the room to itself.
  if (first.number == first_.number && totals_.admitted + supply_.elsewhere.admitted == 0 &&
      may_explore() && least_for(first) <= untaken()) {
    return force(first);
  }
  for (Wait& wait : holders_) {
    if ((is_late || wait.requests_held_up > 0) && wait.purpose == Purpose::start &&
        least_for(wait) <= untaken()) {
      return force(wait);
    }
  }
  return nullptr;
}

// Such a request must not keep all others waiting for memory that may never come back.
Wait* Queue::likely_too_large() {
  const auto find_in = [](auto& waits) -> Wait* {
    const auto found = std::ranges::find_if(
        waits, [](const Wait& wait) { return wait.ticket->demand.is_likely_too_large; });
    return found != waits.end() ? &*found : nullptr;
  };
  Wait* const wait = find_in(growing_);
  return wait != nullptr ? wait : find_in(overrunning_);
}

Wait* Queue::refuse_at_standstill(Wait& first, Seconds waited) {
  // Tensors of threads that are not waiting may yet be freed.
  const std::uint64_t may_return =
      less(supply_.used, totals_.held + held_by_waiting_threads_) + supply_.idle_elsewhere;
  const bool has_hope = least_for(first) <= untaken() + may_return;
  const bool has_deadline = first.deadline < Seconds::max();
  Wait* const doubtful = likely_too_large();
  if (waited < short_stall ||
      (doubtful == nullptr && has_hope && (has_deadline || waited < long_stall))) {
    if (first.number == first_.number) first_is_stuck_until_ = supply_.now + short_stall;
    return nullptr;
  }
  wants_final_supply_ = !supply_.is_final;
  if (wants_final_supply_) return nullptr;
  if (doubtful != nullptr) {
    standstill_since_ = supply_.now;
    const bool is_alone = totals_.admitted + supply_.elsewhere.admitted == 1;
    return answer(*doubtful, is_alone ? Answer::no_room : Answer::deadlock);
  }
  if (least_for(first) + held_behind(first) + (has_hope ? may_return : 0) >
      supply_.whole_room + supply_.idle_elsewhere) {
    return answer(first, Answer::no_room);
  }
  // The one that holds the most frees the most, so the fewest are refused.
  Wait* victim = &first;
  const auto consider = [&](auto& waits) {
    for (Wait& wait : waits) {
      if (std::pair(wait.requests_held_up, held_behind(wait)) >
          std::pair(victim->requests_held_up, held_behind(*victim))) {
        victim = &wait;
      }
    }
  };
  consider(growing_);
  consider(overrunning_);
  consider(holders_);
  if (held_behind(*victim) < supply_.elsewhere.most_held_by_blocked) return nullptr;
  standstill_since_ = supply_.now;
  return answer(*victim, Answer::deadlock);
}

Wait* Queue::break_standstill() {
  if (!is_at_standstill()) return nullptr;
  for (Lane& lane : lanes_) {
    // The runs that have the turns are blocked, and use no core.
    if (Wait& wait = *lane.by_arrival.begin(); wait.purpose == Purpose::turn) return force(wait);
  }
  if (supply_.elsewhere.moving > 0 || supply_.awaits_spare_pages) return nullptr;
  if (untaken() > untaken_at_standstill_ + notable_bytes) standstill_since_ = supply_.now;
  untaken_at_standstill_ =
      standstill_since_ == supply_.now ? untaken() : std::max(untaken(), untaken_at_standstill_);
  Wait& first = !growing_.empty()       ? *growing_.begin()
                : !overrunning_.empty() ? *overrunning_.begin()
                                        : *oldest();
  const Seconds waited = supply_.now - std::max(first.since, standstill_since_);
  if (Wait* const wait = move_at_standstill(first, waited >= short_stall)) return wait;
  // A start that is behind another process's has no say until that has been settled.
  if (first.purpose == Purpose::start && first.number != first_.number) return nullptr;
  return refuse_at_standstill(first, waited);
}

Wait* Queue::decide(const Supply& supply) {
  supply_ = supply;
  wants_final_supply_ = !supply.is_final && next_deadline() <= supply.now;
  complete_early_start();
  Wait* wait = serve_growth();
  note_first();
  if (wait == nullptr) wait = serve_start();
  if (wait == nullptr) wait = break_standstill();
  if (wait == nullptr && supply.now < first_is_stuck_until_) wait = serve_start();
  if (wait == nullptr && supply.is_final && next_deadline() <= supply.now) {
    wait = answer(*deadlines_.begin(), Answer::timed_out);
  }
  return wait;
}

// ---- The fallback: a request may be waiting for work that is itself in the queue ----

// Only a request that started before a wait began can be waiting for it. Once those have ended, all
// that are open count. Empty if none of them could move.
std::optional<Seconds> Queue::quiet_time_before(Seconds since, std::uint64_t number) const {
  std::optional<Seconds> moved_at;
  bool has_earlier = false;
  for (const Ticket& ticket : admitted_) {
    if (ticket.is_blocked()) continue;
    const bool is_earlier = ticket.last_arrival < number;
    if (has_earlier && !is_earlier) break;
    has_earlier = is_earlier;
    moved_at = std::max(moved_at.value_or(since), ticket.moved_at);
  }
  if (!has_earlier && supply_.elsewhere.moving > 0) {
    moved_at = std::max(moved_at.value_or(since), supply_.elsewhere.moved_at);
  }
  return moved_at ? std::optional(supply_.now - *moved_at) : std::nullopt;
}

// Each asks for all of the rest at its next allocation, which it gets once the borrower has ended.
void Queue::revoke_promises() {
  for (Ticket& ticket : admitted_) {
    if (is_dormant(ticket)) change(ticket, [&] { ticket.granted = 0; });
  }
}

Wait* Queue::end_stall(Wait& wait) {
  const std::optional<Seconds> quiet = quiet_time_before(wait.since, wait.number);
  if (!quiet || *quiet < short_stall) return nullptr;
  // A request seldom waits for another of its own kind, so there it is more likely just slow.
  // But one that has taken nothing loses only its place by lending, and may lack a thread.
  const bool is_slow_kin =
      (wait.kind->turns != nullptr && !has_turn(*wait.kind)) ||
      supply_.elsewhere.explorer_kind == wait.kind->id ||
      std::ranges::any_of(admitted_, [&](const Ticket& ticket) {
        return ticket.kind == wait.kind && &ticket != wait.ticket && is_dormant(ticket) &&
               (ticket.held > 0 || ticket.demand.explores || !is_bounded(wait));
      });
  if (*quiet < long_stall && is_slow_kin) return nullptr;
  if (is_out_of_date(wait)) return &wait;
  const std::uint64_t own_heap = wait.ticket->is_admitted() ? wait.ticket->demand.heap_bytes : 0;
  std::uint64_t kept = totals_.heap - own_heap + supply_.elsewhere.promised_bytes;
  for (const Ticket& ticket : admitted_)
    kept += is_dormant(ticket) ? 0 : less(ticket.granted, ticket.held);
  const std::uint64_t lendable = less(untaken(), kept);
  // As at a standstill, one that is only likely not to fit may have all that there is.
  const bool can_have_all = totals_.held == 0 && supply_.elsewhere.admitted == 0 &&
                            kept == totals_.heap && wait.ticket->demand.heap_bytes < lendable;
  if (is_bounded(wait) && (wait.asked <= lendable || can_have_all)) {
    revoke_promises();
    return wait.purpose == Purpose::growth ? grow(wait, level_for(wait)) : start(wait, false);
  }
  // A second explorer is a risk, since the first may only be slow. So there is never a third.
  const bool none_is_blocked =
      totals_.admitted + supply_.elsewhere.admitted == totals_.moving + supply_.elsewhere.moving;
  const bool is_worth_the_risk =
      explores(wait) && none_is_blocked && !wait.ticket->demand.is_likely_too_large;
  if (*quiet >= long_stall ? least_for(wait) <= untaken() : is_worth_the_risk) {
    revoke_promises();
    stall_ended_at_ = supply_.now;
    return force(wait);
  }
  if (wait.is_optional) return answer(wait, Answer::no_room);
  if (*quiet < long_stall || wait.deadline < Seconds::max()) return nullptr;
  stall_ended_at_ = supply_.now;
  return answer(wait, Answer::stalled);
}

Wait* Queue::look_for_stalls(const Supply& supply) {
  supply_ = supply;
  for (Ticket& ticket : admitted_) {
    if (ticket.has_moved.exchange(false, std::memory_order_relaxed)) {
      ticket.moved_at = moved_at_ = supply.now;
    }
  }
  // Another process cannot take these promises back, so it is done for it.
  if (supply.now - supply.elsewhere.first_since >= short_stall ||
      supply.elsewhere.growth_bytes > 0) {
    revoke_promises();
  }
  // One at a time, since the first may be all that the others were waiting for.
  if (supply.now < stall_ended_at_ + short_stall) return nullptr;
  // The latest first: work that a request waits for arrives after the requests that queue behind
  // it.
  Wait* ended = nullptr;
  const auto try_ends_of = [&](auto& waits) {
    if (ended == nullptr && !waits.empty()) ended = end_stall(*waits.rbegin());
    if (ended == nullptr && waits.size() > 1) ended = end_stall(*waits.begin());
  };
  for (auto lane = lanes_.rbegin(); ended == nullptr && lane != lanes_.rend();) {
    try_ends_of(lane->by_arrival);
    if (ended == nullptr) ++lane;
  }
  try_ends_of(overrunning_);
  try_ends_of(growing_);
  return ended;
}

// ---- Reports ----

std::uint64_t Queue::asked_bytes() const {
  const std::uint64_t early = early_starter_ != nullptr ? early_starter_->wanted : 0;
  // An explorer is granted half as much again as it will hold.
  const std::uint64_t ahead =
      growing_.empty() && overrunning_.empty() ? 0 : (totals_.held + asked_bytes_) / 2;
  return std::min(asked_bytes_ + early + ahead, boundless_bytes);
}

Wait* Queue::wait_of(const Ticket& ticket) {
  Wait* found = nullptr;
  const auto search = [&](auto& waits) {
    for (auto wait = waits.begin(); found == nullptr && wait != waits.end(); ++wait) {
      if (wait->ticket == &ticket) found = &*wait;
    }
  };
  if (ticket.waits == 0) return nullptr;
  search(growing_);
  search(overrunning_);
  for (Lane& lane : lanes_) search(lane.by_arrival);
  return found;
}

std::array<std::uint64_t, 2> Queue::lacking_bytes() const {
  std::uint64_t smallest = growing_.empty() ? boundless_bytes : growing_.begin()->asked;
  for (const Lane& lane : lanes_) {
    if (is_open(*lane.by_arrival.begin()))
      smallest = std::min(smallest, lane.by_size.begin()->asked);
  }
  return {smallest, std::max(growth_bytes(), first_here().bytes)};
}

Seconds Queue::next_deadline() const {
  return deadlines_.empty() ? Seconds::max() : deadlines_.begin()->deadline;
}

QueueSummary Queue::summary() const {
  const First first = first_here();
  QueueSummary summary{.promised_bytes = totals_.promised + totals_.heap,
                       .owed_bytes = totals_.owed,
                       .overtaking_bytes = totals_.overtaking,
                       .admitted = totals_.admitted,
                       .moving = is_blocked_here() ? 0 : std::max<std::uint64_t>(totals_.moving, 1),
                       .earlier_moving = totals_.moving - totals_.overtakers_moving,
                       .busy_queues = totals_.admitted + waits_ > 0 ? 1U : 0U,
                       .explorer_kind = totals_.explorers > 0 ? explorer_kind_ : 0,
                       .explorer_wanted_since = explorer_wanted_since(),
                       .first_since = first.since,
                       .first_bytes = first.bytes,
                       .growth_bytes = growth_bytes(),
                       .moved_at = moved_at_};
  if (!is_at_standstill()) return summary;
  const auto consider = [&](const auto& waits) {
    for (const Wait& wait : waits) {
      summary.most_held_by_blocked = std::max(summary.most_held_by_blocked, held_behind(wait));
    }
  };
  consider(growing_);
  consider(overrunning_);
  return summary;
}

bool Queue::check_invariants() const {
  Totals totals;
  for (const Ticket& ticket : admitted_) count(ticket, +1, totals);
  std::uint64_t waits = growing_.size() + overrunning_.size();
  for (const Lane& lane : lanes_) {
    if (lane.by_arrival.empty() || lane.by_arrival.size() != lane.by_size.size()) return false;
    waits += lane.by_arrival.size();
  }
  return totals == totals_ && waits == waits_ && (waits > 0 || asked_bytes_ == 0);
}

}  // namespace memplan::detail
