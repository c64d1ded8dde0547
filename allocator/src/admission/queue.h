#pragma once

#include "admission/reservation.h"
#include "room/supply.h"

namespace memplan::detail {

/// Decides which requests start, which get more memory, and which are refused, by the numbered
/// rules in docs/design.md. It has no lock and no clock, and uses no heap: its owner adds waits,
/// and calls decide() until that returns null.
///
/// A decision takes time in proportion to the open requests, and to the logarithm of those in line.
class Queue {
 public:
  /// A request that has done nothing for this long is idle.
  static constexpr Seconds stall{3};

  /// Sums over the open requests.
  struct Totals {
    std::uint64_t open = 0;
    std::uint64_t active = 0;
    std::uint64_t blocked = 0;
    std::uint64_t explorers = 0;
    std::uint64_t forced = 0;
    std::uint64_t spilling = 0;  ///< Of the active ones.
    std::uint64_t held = 0;
    std::uint64_t promised = 0;  ///< For tensors, and not taken yet.
    std::uint64_t heap = 0;
    std::uint64_t leeway_used = 0;

    bool operator==(const Totals&) const = default;
  };

  void add(Wait& wait, Seconds now);
  /// Takes back a wait that is pending.
  void withdraw(Wait& wait, Seconds now);
  void withdraw_all();
  /// Answers one wait and returns it, or returns null. A tensor that is granted counts as held.
  Wait* decide(const Supply& supply, Seconds now);

  /// It may be open, or have no wait.
  void begin_spilling(Reservation& request, Seconds now);

  // These take an open reservation.

  /// Whether it may have a tensor without another's end, if there is room.
  bool may_take(const Reservation& request, std::uint64_t size, const Supply& supply) const;
  /// Grants a tensor that needs no decision.
  bool try_take(Reservation& request, std::uint64_t size, const Supply& supply);
  /// Counts bytes that it has without asking, or with a negative number those that it has freed.
  void count_held(Reservation& request, std::int64_t bytes);
  void count_threads(Reservation& request, int change_in_threads);
  /// Says that it will not hold more than this again.
  void lower(Reservation& request, std::uint64_t bytes);
  void note_movement(Reservation& request, Seconds now);
  /// It must have no wait. One that has completed has left its kind with better estimates.
  void leave(Reservation& request, bool completed, Seconds now);

  /// Says that until then, something was at work that may make room.
  void note_progress(Seconds time) { quiet_since_ = std::max(quiet_since_, time); }
  /// Finds the requests that have become idle.
  void note_time(Seconds now);

  Seconds quiet_since() const { return quiet_since_; }
  const Totals& totals() const { return totals_; }
  boost::intrusive::list<Reservation>& open() { return open_; }
  /// Requests behind a newcomer do not count, as they wait for no room.
  bool has_waits() const { return !line_.empty() || !growing_.empty(); }
  /// If so, only a decision on a final supply will end a wait.
  bool is_stuck() const { return has_waits() && totals_.active == 0; }
  /// The room in which an open request could take this much more.
  std::uint64_t room_for(const Reservation& request, std::uint64_t size, std::uint64_t used) const;
  /// The room in which a new one could take it, without overtaking.
  std::uint64_t room_for(std::uint64_t size, const Supply& supply) const;
  std::uint64_t claimed(std::uint64_t used) const;
  /// `oldest_elsewhere` is the time of a wait that this queue does not hold.
  Needs needs(const Supply& supply, Seconds oldest_elsewhere) const;
  bool check_invariants() const;

 private:
  struct ByArrival {
    using type = std::uint64_t;
    type operator()(const Wait& wait) const { return wait.reservation->arrival; }
  };
  struct BySize {
    using type = std::pair<std::uint64_t, std::uint64_t>;
    type operator()(const Wait& wait) const;
  };
  template <boost::intrusive::set_member_hook<> Wait::* Hook, class Key>
  using Index = boost::intrusive::set<
      Wait, boost::intrusive::member_hook<Wait, boost::intrusive::set_member_hook<>, Hook>,
      boost::intrusive::key_of_value<Key>>;

  void change(Reservation& request, auto edit);
  Seconds next_rank(Seconds now);
  void line_up(Wait& wait, Seconds now);
  void unlink(Wait& wait, Seconds now);
  void end_as_newcomer(const Reservation& request, bool completed, Seconds now);
  void hold(Reservation& request, std::uint64_t size);
  Wait* answer(Wait& wait, Wait::Answer answer, Seconds now);

  std::uint64_t reserved_by_active(Seconds up_to_rank) const;
  Wait* next_to_start(const Supply& supply);
  Wait* unblock(const Supply& supply, Seconds now);

  Totals totals_;
  boost::intrusive::list<Reservation> open_;
  Index<&Wait::by_arrival, ByArrival> line_;  // Those that wait to start.
  Index<&Wait::by_size, BySize> line_by_size_;
  std::uint64_t bytes_in_line_ = 0;
  WaitList growing_;  // Those that wait for a tensor, in order of asking.
  WaitList for_disk_;
  WaitList outdated_;  // Those that are to ask again.
  Seconds first_since_{0};
  Seconds latest_rank_{0};
  Seconds quiet_since_{0};
};

}  // namespace memplan::detail
