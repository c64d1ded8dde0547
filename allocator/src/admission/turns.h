#pragma once

#include "admission/reservation.h"

namespace memplan::detail {

/// A request's or a run's claim on the cores. Its owner sets the first group of fields.
struct Turn {
  bool is_held() const { return among_holders.is_linked(); }

  const Reservation* holder = nullptr;
  Seconds work = Seconds::max();  ///< The CPU time that it is expected to take, if that is known.
  double cores = 1;

  bool is_express = false;
  boost::intrusive::list_member_hook<> among_holders;
  boost::intrusive::set_member_hook<> by_order;
  boost::intrusive::set_member_hook<> by_work;
};

/// Lets only so many run at once, in order of arrival, so that they do not fight for the cores. One
/// that is much shorter than those in its way starts beside them, as an *express* turn. It knows
/// nothing of memory, has no lock and no clock, and uses no heap.
class Turns {
 public:
  void add(Turn& turn);
  /// Ends a turn, or the wait for one. It may be neither.
  void remove(Turn& turn);
  /// Gives one turn and returns it, or returns null.
  Turn* decide(double cores, Seconds now);
  void clear();
  bool has_waits() const { return !line_.empty(); }

  /// Says that the holders keep this share of the cores busy. While they sleep, more get a turn.
  void note_use(double share);

 private:
  struct ByOrder {
    using type = std::uint64_t;
    type operator()(const Turn& turn) const { return turn.holder->arrival; }
  };
  struct ByWork {
    using type = Seconds;
    type operator()(const Turn& turn) const { return turn.work; }
  };
  template <boost::intrusive::set_member_hook<> Turn::* Hook, class Key>
  using Index = boost::intrusive::multiset<
      Turn, boost::intrusive::member_hook<Turn, boost::intrusive::set_member_hook<>, Hook>,
      boost::intrusive::key_of_value<Key>>;

  Turn* give(Turn& turn, bool is_express);

  Index<&Turn::by_order, ByOrder> line_;
  Index<&Turn::by_work, ByWork> line_by_work_;
  boost::intrusive::list<Turn,
                         boost::intrusive::member_hook<Turn, boost::intrusive::list_member_hook<>,
                                                       &Turn::among_holders>>
      holders_;
  double width_ = 1;  // The turns that there are for each that the cores could keep busy.
  bool had_waits_ = false;
};

}  // namespace memplan::detail
