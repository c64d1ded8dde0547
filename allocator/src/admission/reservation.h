#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cstdint>

#include "base/system.h"

// What the queue orders. The owner of each object sets the first group of its fields, and the queue
// the second.

namespace memplan::detail {

/// What a request asks for before it starts.
struct Demand {
  std::uint64_t bytes = 0;        ///< The most that its tensors are likely to hold at once.
  std::uint64_t heap_bytes = 0;   ///< The same for malloc's memory, which cannot be stopped.
  std::uint64_t least_bytes = 0;  ///< It must not be started with less.
  bool is_unknown = false;        ///< Its kind has shown nothing like it.
};

struct QueuedKind;

/// One request's part of the room, from its start to its end.
struct Reservation : boost::intrusive::list_base_hook<> {
  bool is_open() const { return is_linked(); }
  bool is_blocked() const { return waits > 0 && waits >= threads; }
  bool is_active() const { return !is_blocked() && !is_idle; }

  QueuedKind* kind = nullptr;  ///< Needed only for an unknown demand.
  Demand demand;
  std::uint64_t arrival = 0;  ///< Its place in line, which no other has.
  Seconds arrived_at{0};

  std::uint64_t spilled = 0;  ///< Its tensors that files hold. The queue does not read it.

  std::uint64_t held = 0;     ///< By its tensors and arenas.
  std::uint64_t level = 0;    ///< What `held` may rise to without asking.
  std::uint64_t threads = 0;  ///< Those that work for it.
  std::uint64_t waits = 0;
  Seconds rank{0};  ///< When it became the first in line, or else when it overtook that.
  Seconds moved_at{0};
  bool is_idle = false;
  bool is_explorer = false;
  bool is_spilling = false;  ///< It has no reservation, and files hold what memory does not.
  bool is_forced = false;    ///< It started although its demand did not fit.
};

using UnlinkingHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// A question to the queue, from one thread or coroutine.
struct Wait {
  enum class Answer : std::uint8_t {
    pending,
    granted,
    ask_again,   ///< Its demand is out of date, or it may spill now.
    standstill,  ///< Refused by rule 7.
    stalled,     ///< Refused by rule 8.
    no_room,     ///< This and the next are the gate's own.
    timed_out,
  };

  Reservation* reservation = nullptr;
  std::uint64_t size = 0;    ///< Of a tensor, if its request is open. Otherwise it asks to start.
  bool is_for_disk = false;  ///< It asks for no memory, and waits until no other request spills.

  Answer answer = Answer::granted;
  UnlinkingHook in_list;
  boost::intrusive::set_member_hook<> by_arrival;
  boost::intrusive::set_member_hook<> by_size;
};

using WaitList =
    boost::intrusive::list<Wait, boost::intrusive::member_hook<Wait, UnlinkingHook, &Wait::in_list>,
                           boost::intrusive::constant_time_size<false>>;

/// Requests that share an estimate: a model's runs, or the calls of one function.
struct QueuedKind {
  const Reservation* newcomer = nullptr;  ///< Its one unknown request that is in line, or open.
  WaitList behind_newcomer;
};

}  // namespace memplan::detail
