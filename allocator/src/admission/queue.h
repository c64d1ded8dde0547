#pragma once

#include <cstdint>
#include <optional>

#include "admission/supply.h"
#include "admission/ticket.h"

namespace memplan::detail {

/// Decides which requests start, which get more memory, and which are refused. It has no lock and
/// no clock, and uses no heap: its owner adds waits, and calls decide() until that returns null.
///
/// A request starts when its whole reservation fits beside the others', so it can always finish.
/// One request at a time, the *explorer*, may grow without a reservation. The others end, so the
/// explorer gets the whole room if it needs it. docs/design.md says why no wait lasts for ever.
///
/// A decision takes time in proportion to the kinds that are waiting and the logarithm of the
/// waits. Only a standstill, where no request can move, is looked at wait by wait.
class Queue {
 public:
  /// The fallback for what the queue cannot see. Requests that have done nothing for the first of
  /// these lend what they have not taken. After the second, a wait for them is ended.
  static constexpr Seconds short_stall{0.5};
  static constexpr Seconds long_stall{30};

  /// Sums over the admitted requests.
  struct Totals {
    std::uint64_t admitted = 0;
    std::uint64_t moving = 0;
    std::uint64_t working_runs = 0;
    std::uint64_t explorers = 0;
    std::uint64_t held = 0;
    std::uint64_t promised = 0;  ///< For tensors.
    std::uint64_t owed = 0;      ///< What they lent, or started early without.
    std::uint64_t heap = 0;
    std::uint64_t overrun = 0;  ///< By all but explorers.
    std::uint64_t overtaking = 0;
    std::uint64_t overtakers_moving = 0;

    bool operator==(const Totals&) const = default;
  };

  void add(Wait& wait, Seconds now);
  /// Takes back a wait that is pending.
  void withdraw(Wait& wait);
  /// Gives a pending start a new demand. It keeps its place in line.
  void revise(Wait& wait, const Demand& demand);

  /// Answers one wait and returns it, or returns null. If the wait is still pending, its demand is
  /// out of date: revise() it before the next call.
  Wait* decide(const Supply& supply);
  /// The same by the fallback. It visits every admitted request, so call it a few times a second.
  Wait* look_for_stalls(const Supply& supply);

  // These take an admitted ticket.
  void hold(Ticket& ticket, std::uint64_t bytes);
  void release(Ticket& ticket, std::uint64_t bytes);
  /// Says that the request will not hold more than this again.
  void lower(Ticket& ticket, std::uint64_t bytes);
  void count_working_runs(Ticket& ticket, int change);
  /// Its waits must have been answered or withdrawn.
  void leave(Ticket& ticket, Seconds now);

  /// For a child of fork(), where the threads behind all waits and tickets are gone.
  void clear();

  const Totals& totals() const { return totals_; }
  bool has_waits() const { return waits_ > 0; }
  /// The most that decide() could promise now.
  std::uint64_t asked_bytes() const;
  /// Any wait of this ticket but its start, or null.
  Wait* wait_of(const Ticket& ticket);
  /// The room that nobody holds or was promised. Negative if more was promised than there is.
  std::int64_t free_bytes(const Supply& supply) const;
  /// The least that would let some wait go on, and what the first in line lacks room for.
  std::array<std::uint64_t, 2> lacking_bytes() const;
  /// True if the last decision left waits that no request here can end.
  bool is_at_standstill() const { return has_waits() && is_blocked_here(); }
  Seconds next_deadline() const;
  /// True if the last decision would have refused a wait, had its supply been final.
  bool wants_final_supply() const { return wants_final_supply_; }
  QueueSummary summary() const;
  bool check_invariants() const;

 private:
  using Holders = boost::intrusive::list<
      Wait, boost::intrusive::member_hook<Wait, boost::intrusive::list_member_hook<>,
                                          &Wait::among_holders>>;

  /// The first in line of the whole service, which others must not starve.
  struct First {
    std::uint64_t number = 0;  // Zero if it is in another process.
    Seconds since = Seconds::max();
    std::uint64_t bytes = 0;
  };

  void count(const Ticket& ticket, int sign, Totals& totals) const;
  void change(Ticket& ticket, auto edit);
  void link(Wait& wait);
  void unlink(Wait& wait);
  Wait* answer(Wait& wait, Wait::Answer answer);

  const Wait* oldest() const;
  Wait* oldest() { return const_cast<Wait*>(std::as_const(*this).oldest()); }
  First first_here() const;
  void note_first();
  Seconds explorer_wanted_since() const;
  bool may_explore() const;
  bool has_turn(const QueuedKind& kind) const;
  bool is_open(const Wait& wait) const;
  bool is_blocked_here() const;
  std::uint64_t growth_bytes() const;
  std::int64_t free_for_starts() const;
  std::uint64_t unreserved() const;
  std::uint64_t untaken() const;
  std::uint64_t owed_before(const Wait& wait) const;

  void make_explorer(Ticket& ticket);
  Wait* grow(Wait& wait, std::uint64_t level);
  Wait* start(Wait& wait, bool as_explorer);
  void complete_early_start();
  Wait* serve_growth();
  Wait* largest_that_fits(std::uint64_t bytes);
  Wait* overtake();
  Wait* serve_start();
  Wait* force(Wait& wait);
  Wait* move_at_standstill(Wait& first, bool is_late);
  Wait* likely_too_large();
  Wait* refuse_at_standstill(Wait& first, Seconds waited);
  Wait* break_standstill();
  std::optional<Seconds> quiet_time_before(Seconds since, std::uint64_t number) const;
  bool is_dormant(const Ticket& ticket) const {
    return supply_.now - ticket.moved_at >= short_stall;
  }
  void revoke_promises();
  Wait* end_stall(Wait& wait);

  Supply supply_;  // Of the latest decision.
  Totals totals_;
  boost::intrusive::list<Ticket> admitted_;  // In order of starting.
  boost::intrusive::list<Lane> lanes_;       // Those with waits.
  WaitsBySize growing_;
  WaitsByArrival overrunning_;  // Growth that waits for its request to become the explorer.
  WaitsByDeadline deadlines_;
  Holders holders_;  // Waits with own_bytes or requests_held_up.
  std::uint64_t waits_ = 0;
  std::uint64_t asked_bytes_ = 0;
  std::uint64_t held_by_waiting_threads_ = 0;
  std::uint64_t requests_held_up_ = 0;
  std::uint64_t arrivals_ = 0;

  First first_;
  std::uint64_t era_ = 1;  // It rises when another wait becomes the first in line.
  Ticket* early_starter_ = nullptr;
  std::uint64_t explorer_kind_ = 0;
  Seconds moved_at_{0};

  Seconds standstill_since_{0};  // When something last changed for those that were stuck.
  std::uint64_t untaken_at_standstill_ = 0;
  Seconds first_is_stuck_until_{0};
  Seconds stall_ended_at_ = Seconds::min();
  bool wants_final_supply_ = false;
};

}  // namespace memplan::detail
