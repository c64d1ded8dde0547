#pragma once

#include <array>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <utility>

#include "base/system.h"

// What the queue orders. The owner of each object sets the first group of its fields, and the queue
// the second. The gate's lock guards all but the atomics.

namespace memplan::detail {

/// What a request asks for before it starts.
struct Demand {
  std::uint64_t bytes = 0;           ///< The most that its tensors are likely to hold at once.
  std::uint64_t heap_bytes = 0;      ///< The same for malloc's memory, which cannot be stopped.
  std::uint64_t least_bytes = 0;     ///< With less room than this, it certainly fails.
  std::uint64_t lead_in_bytes = 0;   ///< If not 0, enough for the long part before its peak.
  bool explores = false;             ///< Nothing bounds its need, so it has to find out.
  bool is_likely_too_large = false;  ///< It explores only to make sure, so it yields to others.

  std::uint64_t total() const { return bytes + heap_bytes; }
};

/// One model's max_concurrent_runs.
struct Turns {
  std::uint64_t most = 0;     ///< Zero for any number.
  bool shares_cores = false;  ///< `most` is for the whole service.

  std::uint64_t taken = 0;
};

struct QueuedKind;

/// One request's reservation, from its start to its end.
struct Ticket : boost::intrusive::list_base_hook<> {
  QueuedKind* kind = nullptr;
  Demand demand;
  /// Its threads set this whenever they do something. Relaxed: it publishes no data.
  std::atomic<bool> has_moved{false};

  bool is_admitted() const { return is_linked(); }
  bool is_blocked() const { return waits > 0 && working_runs == 0; }

  std::uint64_t held = 0;     ///< By its tensors and arenas.
  std::uint64_t granted = 0;  ///< What `held` may rise to without asking.
  std::uint64_t wanted = 0;   ///< What it was expected to hold. Beyond this, it overruns.
  std::uint64_t waits = 0;
  std::uint64_t working_runs = 0;  ///< The runs inside it that are open and not waiting.
  std::uint64_t overtook = 0;      ///< The era of the first in line that it started before.
  std::uint64_t last_arrival = 0;  ///< The number of the latest wait, when it started.
  Seconds moved_at{0};
  bool is_explorer = false;
  bool started_early = false;
};

/// A question to the queue, from one thread or coroutine.
struct Wait {
  enum class Purpose : std::uint8_t {
    start,
    turn,    ///< For a run inside a request that has started.
    growth,  ///< For an allocation of `size` bytes that the reservation does not cover.
  };
  enum class Answer : std::uint8_t {
    pending,
    granted,
    no_room,   ///< It would not fit even if all other requests ended.
    deadlock,  ///< All requests wait for each other's memory, and this one has to yield.
    stalled,   ///< The requests in its way have done nothing for too long.
    timed_out,
  };

  Ticket* ticket = nullptr;
  QueuedKind* kind = nullptr;
  Purpose purpose = Purpose::start;
  std::uint64_t size = 0;
  Seconds deadline = Seconds::max();
  std::uint64_t version = 0;  ///< Its kind's, when the demand was worked out.
  /// Tensors that its thread made and no request holds. They are not freed while it waits.
  std::uint64_t own_bytes = 0;
  /// Those of an event loop on its thread, which cannot end while it waits.
  std::uint64_t requests_held_up = 0;
  bool is_in_run = false;    ///< It stops one of its ticket's working_runs.
  bool is_optional = false;  ///< Its request can do without, so a refusal harms nobody.

  Answer answer = Answer::pending;
  std::uint64_t number = 0;  ///< In order of arrival, from 1.
  std::uint64_t asked = 0;   ///< The room that an answer takes.
  Seconds since{0};
  boost::intrusive::set_member_hook<> by_arrival;
  boost::intrusive::set_member_hook<> by_size;
  boost::intrusive::set_member_hook<> by_deadline;
  boost::intrusive::list_member_hook<> among_holders;
};

template <boost::intrusive::set_member_hook<> Wait::* Hook, class Key>
using WaitIndex = boost::intrusive::set<
    Wait, boost::intrusive::member_hook<Wait, boost::intrusive::set_member_hook<>, Hook>,
    boost::intrusive::key_of_value<Key>>;

struct ArrivalKey {
  using type = std::uint64_t;
  type operator()(const Wait& wait) const { return wait.number; }
};
/// Among equals the earliest is last, where a search for the largest that fits ends.
struct SizeKey {
  using type = std::pair<std::uint64_t, std::uint64_t>;
  type operator()(const Wait& wait) const { return {wait.asked, ~wait.number}; }
};
struct DeadlineKey {
  using type = std::pair<Seconds, std::uint64_t>;
  type operator()(const Wait& wait) const { return {wait.deadline, wait.number}; }
};
using WaitsByArrival = WaitIndex<&Wait::by_arrival, ArrivalKey>;
using WaitsBySize = WaitIndex<&Wait::by_size, SizeKey>;
using WaitsByDeadline = WaitIndex<&Wait::by_deadline, DeadlineKey>;

/// Waits that differ only in their size and arrival, so that one look at a lane covers them all.
struct Lane : boost::intrusive::list_base_hook<> {
  WaitsByArrival by_arrival;
  WaitsBySize by_size;
};

/// Requests that share an estimate: a model's runs, or the calls of one function.
struct QueuedKind {
  std::uint64_t id = 1;       ///< Not 0, and the same in all processes of a service.
  Turns* turns = nullptr;     ///< Set if each of its waits takes one.
  std::uint64_t version = 0;  ///< It rises when the demands of those that wait may be out of date.

  std::array<Lane, 2> lanes;      ///< By Demand::explores.
  std::uint64_t overrunning = 0;  ///< Its requests that wait to become the explorer.
};

}  // namespace memplan::detail
