#pragma once

#include <atomic>
#include <boost/intrusive/list_hook.hpp>
#include <cstdint>
#include <optional>

#include "base/system.h"

namespace memplan::detail {

/// What a run asks for before it starts.
struct Demand {
  std::uint64_t bytes = 0;        ///< An upper estimate.
  std::uint64_t least_bytes = 0;  ///< With less room than this, it is no use to start.
  bool is_known = true;           ///< If not, the run has the room to itself.
};

/// What the queue keeps for one model.
struct Tenant {
  std::uint64_t running = 0;
  std::uint64_t nested_bytes = 0;  ///< What other models' runs inside its own have lately needed.
};

enum class Refusal : std::uint8_t {
  none,
  too_large,  ///< It would not fit even if the process were at its smallest.
  no_room,    ///< It does not fit, and no run is left to make room.
  stalled,    ///< The runs that could make room have stopped, and may be waiting for it.
  timed_out,
};

/// One run's place in the queue. The gate's lock guards all but the atomics.
struct Claim : boost::intrusive::list_base_hook<> {
  enum class State : std::uint8_t {
    outside,
    waiting,
    running,
    growing,  ///< It is running, and waits for more than it was promised.
  };

  bool is_pending() const { return state == State::waiting || state == State::growing; }

  // Its owner sets these.
  Tenant* tenant = nullptr;
  System::ThreadId thread = 0;
  std::uint64_t max_runs = 0;  ///< Of its tenant. Zero for any number.
  Demand demand;               ///< The latest.
  Seconds deadline{0};         ///< For that demand.
  Seconds idle_for{0};         ///< How long its thread has been seen to do no work.

  // The queue sets these.
  State state = State::outside;
  Refusal refusal = Refusal::none;  ///< The answer to the latest demand.
  std::uint64_t number = 0;         ///< In order of arrival, from 1.
  std::uint64_t size = 0;           ///< All that it was granted.
  std::uint64_t nested_bytes = 0;
  std::uint64_t passed = 0;  ///< The number of the claim that it started beside, at no cost to it.
  Seconds stuck_since{0};
  std::optional<std::uint64_t> stuck_at_grant;  ///< How many the queue had made by then.
  std::uint32_t times_overtaken = 0;
  bool is_nested = false;  ///< Its thread is inside another run.
  bool is_alone = false;

  /// Granted, and not yet taken from the pool. Relaxed: a stale value only makes some run wait at
  /// an allocation, since the pool itself enforces the limit.
  std::atomic<std::uint64_t> promised{0};
};

}  // namespace memplan::detail
