#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "limit/gate.h"
#include "memplan/error.h"
#include "sizing/run_shape.h"

namespace memplan::detail {

/// A signal handler raised an exception while a run was waiting.
class Interrupted : public Error {
 public:
  Interrupted() : Error("a signal ended the wait for memory or for a turn") {}
};

/// One run's share of the memory limit, from its start to its end. Where it waits, it throws
/// MemoryLimitError if the run is refused, or Interrupted.
class Reservation {
 public:
  Reservation(Gate::Member& member, const RunShape& request) : member_(member), request_(request) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  /// Waits until the run may start. While its demand is not known, `ask_again` gives a new one.
  void enter(Demand demand, const std::function<Demand()>& ask_again);

  /// Waits until `size` fits, and calls `take` with a budget for the pool.
  Pool::Result take_from_pool(std::uint64_t size, std::uint64_t pool_budget,
                              const std::function<Pool::Result(std::uint64_t)>& take);
  /// Waits until `size` fits, for an allocation that the pool does not serve.
  void take_unpooled(std::uint64_t size);

  /// Either kind may be taken again by the same run.
  void give_back(std::uint64_t size, bool was_unpooled);

 private:
  std::uint64_t promised() const { return ticket_.promised.load(std::memory_order_relaxed); }
  void promise(std::uint64_t bytes) { ticket_.promised.store(bytes, std::memory_order_relaxed); }
  void ask_for(std::uint64_t size);
  void await(Demand demand, const std::function<Demand()>& ask_again);
  void throw_if_refused(const Demand& demand) const;

  Gate::Member& member_;
  Gate& gate_ = member_.gate();
  const RunShape& request_;
  Gate::Ticket ticket_;
  std::uint64_t unpooled_bytes_ = 0;
};

}  // namespace memplan::detail
