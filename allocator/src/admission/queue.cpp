#include "admission/queue.h"

#include <algorithm>
#include <cmath>

#include "base/range.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;

std::uint64_t asked_by(const Wait& start) {
  return start.reservation->demand.bytes + start.reservation->demand.heap_bytes;
}

std::uint64_t beyond_reservation(const Reservation& request, std::uint64_t size) {
  return less(size, less(request.level, request.held));
}

void count(const Reservation& request, int sign, Queue::Totals& totals) {
  const auto add = [sign](std::uint64_t& sum, std::uint64_t part) { sum += sign * part; };
  add(totals.open, 1);
  add(totals.active, request.is_active() ? 1 : 0);
  add(totals.blocked, request.is_blocked() ? 1 : 0);
  add(totals.explorers, request.is_explorer && (!request.is_idle || request.waits > 0) ? 1 : 0);
  add(totals.forced, request.is_forced ? 1 : 0);
  add(totals.spilling, request.is_spilling && request.is_active() ? 1 : 0);
  add(totals.held, request.held);
  add(totals.heap, request.demand.heap_bytes);
  if (request.is_spilling) return;
  add(totals.promised, less(request.level, request.held));
  add(totals.leeway_used, request.is_explorer ? 0 : less(request.level, request.demand.bytes));
}

}  // namespace

// ---- Bookkeeping ----

Queue::BySize::type Queue::BySize::operator()(const Wait& wait) const {
  return {asked_by(wait), wait.reservation->arrival};
}

// Every change to an open request goes through this, which keeps the totals true.
void Queue::change(Reservation& request, auto edit) {
  count(request, -1, totals_);
  edit();
  if (request.is_spilling) request.level = request.held;
  count(request, +1, totals_);
}

// Ranks are times, so that other workers can compare theirs, and no two are equal.
Seconds Queue::next_rank(Seconds now) {
  return latest_rank_ = std::max(now, Seconds(std::nextafter(latest_rank_.count(), HUGE_VAL)));
}

void Queue::line_up(Wait& wait, Seconds now) {
  if (wait.reservation->demand.is_unknown) wait.reservation->kind->newcomer = wait.reservation;
  line_.insert(wait);
  line_by_size_.insert(wait);
  bytes_in_line_ += asked_by(wait);
  if (&*line_.begin() == &wait) first_since_ = next_rank(now);
}

void Queue::add(Wait& wait, Seconds now) {
  Reservation& request = *wait.reservation;
  wait.answer = Answer::pending;
  if (request.is_open()) {
    change(request, [&] { ++request.waits; });
    (wait.is_for_disk ? for_disk_ : growing_).push_back(wait);
  } else if (request.demand.is_unknown && request.kind->newcomer != nullptr) {
    request.kind->behind_newcomer.push_back(wait);  // Rule 3.
  } else {
    line_up(wait, now);
  }
}

void Queue::unlink(Wait& wait, Seconds now) {
  Reservation& request = *wait.reservation;
  wait.in_list.unlink();
  if (request.is_open()) {
    change(request, [&] { --request.waits; });
    request.moved_at = now;
  } else if (wait.by_arrival.is_linked()) {
    if (&*line_.begin() == &wait) first_since_ = next_rank(now);
    line_.erase(line_.iterator_to(wait));
    line_by_size_.erase(line_by_size_.iterator_to(wait));
    bytes_in_line_ -= asked_by(wait);
  }
}

void Queue::withdraw(Wait& wait, Seconds now) {
  unlink(wait, now);
  if (!wait.reservation->is_open()) end_as_newcomer(*wait.reservation, false, now);
}

void Queue::withdraw_all() {
  for (Reservation& request : open_) end_as_newcomer(request, false, latest_rank_);
  while (!growing_.empty()) answer(growing_.front(), Answer::stalled, latest_rank_);
  while (!for_disk_.empty()) answer(for_disk_.front(), Answer::stalled, latest_rank_);
  while (!outdated_.empty()) answer(outdated_.front(), Answer::stalled, latest_rank_);
  while (!line_.empty()) answer(*line_.begin(), Answer::stalled, latest_rank_);
}

void Queue::end_as_newcomer(const Reservation& request, bool completed, Seconds now) {
  if (request.kind == nullptr || request.kind->newcomer != &request) return;
  request.kind->newcomer = nullptr;
  WaitList& behind = request.kind->behind_newcomer;
  if (completed) outdated_.splice(outdated_.end(), behind);
  if (behind.empty()) return;
  Wait& next = behind.front();
  behind.pop_front();
  line_up(next, now);
}

void Queue::hold(Reservation& request, std::uint64_t size) {
  change(request, [&] {
    request.held += size;
    request.level = std::max(request.level, request.held);
  });
}

Wait* Queue::answer(Wait& wait, Answer answer, Seconds now) {
  Reservation& request = *wait.reservation;
  wait.answer = answer;
  if (answer != Answer::granted) {
    withdraw(wait, now);
  } else if (request.is_open()) {
    unlink(wait, now);
    hold(request, wait.size);
  } else {
    request.rank = &wait == &*line_.begin() ? first_since_ : next_rank(now);
    unlink(wait, now);
    request.level = request.demand.bytes;
    request.moved_at = now;
    open_.push_back(request);
    count(request, +1, totals_);
  }
  return &wait;
}

// Nobody waits for it from now on: it is no explorer, and no newcomer.
void Queue::begin_spilling(Reservation& request, Seconds now) {
  const auto begin = [&] {
    request.is_spilling = true;
    request.is_explorer = request.demand.is_unknown = false;
    request.demand.bytes = request.demand.least_bytes = 0;
  };
  request.is_open() ? change(request, begin) : begin();
  end_as_newcomer(request, false, now);
}

void Queue::count_held(Reservation& request, std::int64_t bytes) {
  change(request, [&] { request.held += bytes; });
}

void Queue::count_threads(Reservation& request, int change_in_threads) {
  change(request, [&] { request.threads += change_in_threads; });
}

void Queue::lower(Reservation& request, std::uint64_t bytes) {
  change(request, [&] {
    request.level = std::min(request.level, bytes);
    request.demand.bytes = std::min(request.demand.bytes, bytes);
  });
}

// A forced request is likely to be stuck again soon, so only its end counts as progress.
void Queue::note_movement(Reservation& request, Seconds now) {
  if (request.is_idle) change(request, [&] { request.is_idle = false; });
  request.moved_at = now;
  if (!request.is_forced) note_progress(now);
}

void Queue::leave(Reservation& request, bool completed, Seconds now) {
  count(request, -1, totals_);
  open_.erase(open_.iterator_to(request));
  end_as_newcomer(request, completed, now);
  if (completed) note_progress(now);
}

// Rule 8: an idle request may be waiting for one that is in line, so none waits for its turn.
void Queue::note_time(Seconds now) {
  for (Reservation& request : open_) {
    if (!request.is_active() || now < request.moved_at + stall) continue;
    change(request, [&] { request.is_idle = true; });
    end_as_newcomer(request, false, now);
  }
}

// ---- The rules ----

// Rule 5.
bool Queue::may_take(const Reservation& request, std::uint64_t size, const Supply& supply) const {
  const std::uint64_t beyond = beyond_reservation(request, size);
  return beyond == 0 || request.is_explorer || request.is_spilling ||
         totals_.leeway_used + beyond <= supply.leeway;
}

std::uint64_t Queue::room_for(const Reservation& request, std::uint64_t size,
                              std::uint64_t used) const {
  if (request.is_explorer && totals_.blocked == totals_.open) return used + size;  // Rule 7.
  // What it has taken from malloc is measured by now, and must not count against it twice.
  const std::uint64_t others_heap = totals_.heap - request.demand.heap_bytes;
  const std::uint64_t beyond = beyond_reservation(request, size);
  if (beyond > 0) return used + totals_.promised + others_heap + beyond;
  // Rule 4. Reservations have left room for each other's heap, unless one of them was forced.
  return used + request.level - request.held + (totals_.forced > 0 ? others_heap : 0);
}

// Rules 1 and 6.
std::uint64_t Queue::room_for(std::uint64_t size, const Supply& supply) const {
  for (const Wait& wait : growing_) {
    if (!may_take(*wait.reservation, wait.size, supply)) continue;
    size += beyond_reservation(*wait.reservation, wait.size);
  }
  return supply.used + totals_.promised + totals_.heap + size;
}

bool Queue::try_take(Reservation& request, std::uint64_t size, const Supply& supply) {
  if (!may_take(request, size, supply) || room_for(request, size, supply.used) > supply.room)
    return false;
  hold(request, size);
  return true;
}

std::uint64_t Queue::reserved_by_active(Seconds up_to_rank) const {
  std::uint64_t sum = 0;
  for (const Reservation& request : open_) {
    if (!request.is_active() || request.rank > up_to_rank) continue;
    sum += std::max(request.level, request.held) + request.demand.heap_bytes;
  }
  return sum;
}

Wait* Queue::next_to_start(const Supply& supply) {
  if (line_.empty()) return nullptr;
  Wait& first = *line_.begin();
  const std::uint64_t for_first = room_for(asked_by(first), supply);
  if (for_first <= supply.room) return &first;
  Wait& smallest = *line_by_size_.begin();
  if (room_for(asked_by(smallest), supply) > supply.room) return nullptr;
  // Rule 2.
  const std::uint64_t earlier = reserved_by_active(first_since_);
  const std::uint64_t later = reserved_by_active(Seconds::max()) - earlier;
  return (earlier > 0 || supply.will_grow) && for_first > supply.room + later ? &smallest : nullptr;
}

// Rules 7 and 8. No request can move, so promises count for nothing.
Wait* Queue::unblock(const Supply& supply, Seconds now) {
  const std::uint64_t unheld = less(supply.room, supply.used);
  const auto is_overdue = [&](const Wait& wait) {
    return now >= std::max(quiet_since_, wait.reservation->arrived_at) + stall;
  };
  if (growing_.empty()) {
    Wait& first = *line_.begin();
    Reservation& request = *first.reservation;
    if (!request.is_spilling &&
        std::max<std::uint64_t>(request.demand.least_bytes, 1) + totals_.heap > unheld) {
      if (!is_overdue(first)) return nullptr;
      if (!supply.may_spill) return answer(first, Answer::stalled, now);
      answer(first, Answer::ask_again, now);
      begin_spilling(request, now);
      return &first;
    }
    request.is_forced = true;
    answer(first, Answer::granted, now);
    // It may lack a thread, as the idle ones may. Then the next must not wait all over again.
    if (totals_.open > 1) request.moved_at = now - stall;
    return &first;
  }
  // The one that holds the most frees the most, so the fewest are refused.
  Wait& victim = *std::ranges::max_element(growing_, {}, [](const Wait& wait) {
    const Reservation& request = *wait.reservation;
    return std::pair(request.is_forced, request.held);
  });
  const bool is_standstill = totals_.blocked == totals_.open;
  const bool is_hopeless =
      is_standstill && totals_.held + victim.size > supply.room + supply.may_return;
  const bool is_due = is_hopeless || is_overdue(victim);
  for (Wait& wait : growing_) {
    Reservation& request = *wait.reservation;
    const std::uint64_t others_heap = is_standstill ? 0 : totals_.heap - request.demand.heap_bytes;
    const bool is_next = is_due || request.is_explorer || totals_.explorers == 0;
    if (!is_next || wait.size + others_heap > unheld) continue;
    change(request, [&] { request.is_explorer = true; });
    return answer(wait, Answer::granted, now);
  }
  if (!is_due) return nullptr;
  if (!supply.may_spill || victim.reservation->is_spilling)
    return answer(victim, is_hopeless ? Answer::standstill : Answer::stalled, now);
  begin_spilling(*victim.reservation, now);
  return answer(victim, Answer::ask_again, now);
}

Wait* Queue::decide(const Supply& supply, Seconds now) {
  if (!outdated_.empty()) return answer(outdated_.front(), Answer::ask_again, now);
  if (!for_disk_.empty() && totals_.spilling == 0 && !supply.others_spill)  // Rule 9.
    return answer(for_disk_.front(), Answer::ask_again, now);
  for (Wait& wait : growing_) {
    Reservation& request = *wait.reservation;
    if (!may_take(request, wait.size, supply)) {
      if (totals_.explorers > 0 || !supply.may_explore) continue;
      change(request, [&] { request.is_explorer = true; });
    }
    if (room_for(request, wait.size, supply.used) <= supply.room)
      return answer(wait, Answer::granted, now);
  }
  if (Wait* const wait = next_to_start(supply)) return answer(*wait, Answer::granted, now);
  return supply.is_final && is_stuck() ? unblock(supply, now) : nullptr;
}

// ---- Reports ----

// Promises that nobody can use are not claimed, so that another worker may have the room.
std::uint64_t Queue::claimed(std::uint64_t used) const {
  if (totals_.active > 0) return used + totals_.promised + totals_.heap;
  return totals_.blocked == totals_.open ? used : used + totals_.heap;
}

Needs Queue::needs(const Supply& supply, Seconds oldest_elsewhere) const {
  Needs needs{.claimed = claimed(supply.used),
              .held = totals_.held,
              .kept = less(supply.used, totals_.held),
              .moved_at = quiet_since_,
              .is_moving = totals_.active > 0,
              .has_explorer = totals_.explorers > 0,
              .is_spilling = totals_.spilling > 0};
  needs.heap = std::min(totals_.heap, needs.claimed - supply.used);
  const auto note_wait = [&](std::uint64_t room) {
    if (needs.for_first == 0) needs.for_any = needs.for_first = room;
    needs.for_any = std::min(needs.for_any, room);
    needs.for_all = std::max(needs.for_all, room);
  };
  for (const Wait& wait : growing_) {
    const Reservation& request = *wait.reservation;
    needs.first_since = Seconds::min();
    needs.held_waiting = std::max(needs.held_waiting, request.held);
    const bool is_allowed = may_take(request, wait.size, supply);
    needs.wants_explorer |= !is_allowed && !needs.has_explorer;
    const std::uint64_t room = room_for(request, wait.size, supply.used);
    if (is_allowed) note_wait(room);
    needs.for_all = std::max(needs.for_all, room);
  }
  if (!line_.empty()) {
    needs.first_since = std::min(needs.first_since, first_since_);
    const std::uint64_t before = room_for(0, supply);
    note_wait(before + asked_by(*line_.begin()));
    note_wait(before + asked_by(*line_by_size_.begin()));
    note_wait(before + bytes_in_line_);
  }
  needs.earlier = reserved_by_active(std::min(needs.first_since, oldest_elsewhere));
  return needs;
}

bool Queue::check_invariants() const {
  Totals totals;
  std::uint64_t waits = 0;
  for (const Reservation& request : open_) {
    count(request, +1, totals);
    waits += request.waits;
  }
  return totals == totals_ && waits == growing_.size() + for_disk_.size() &&
         line_.size() == line_by_size_.size() && (!line_.empty() || bytes_in_line_ == 0);
}

}  // namespace memplan::detail
