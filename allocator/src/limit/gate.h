#pragma once

#include <atomic>
#include <boost/container/static_vector.hpp>
#include <set>

#include "base/fork_safe_mutex.h"
#include "limit/limits.h"
#include "limit/outside_memory.h"
#include "limit/queue.h"
#include "memplan/stats.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Where runs wait for memory, or for their turn. It measures the process, has the queue decide,
/// and wakes the threads. Thread-safe.
class Gate {
 public:
  /// One model's recent requests that lacked memory.
  struct Shortfall {
    std::uint64_t waits = 0;
    std::uint64_t refusals = 0;
    std::uint64_t demand_bytes = 0;  ///< The largest.
    std::uint64_t limit_needed = 0;  ///< For each to have started at once.
    Seconds latest = Seconds::min();
  };

  /// Applies one model's limits while it lives. It outlives that model's tickets.
  class Member : Tenant {
   public:
    Member(Gate& gate, const Limits& its_limits);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    Gate& gate() const { return gate_; }
    /// False if its runs need no ticket.
    bool is_limited() const { return gate_.has_limit() || limits.max_runs(1) > 0; }
    /// Fills in the statistics about waiting.
    void describe(Stats& stats) const;
    /// Empty unless a request was lately refused, or many waited.
    std::optional<Shortfall> shortfall() const;

    const Limits limits;

   private:
    friend class Gate;

    Gate& gate_;
    std::uint64_t waits_ = 0;
    Seconds waited_{0};
    std::uint64_t refusals_ = 0;
    std::uint64_t queued_ = 0;
    std::uint64_t most_queued_ = 0;
    Shortfall shortfall_;
  };

  /// The figures behind a refusal.
  struct Verdict {
    Refusal refusal = Refusal::none;
    std::uint64_t limit_bytes = 0;  ///< Zero without a limit.
    std::uint64_t outside_bytes = 0;
    std::uint64_t used_bytes = 0;
    std::uint64_t granted_bytes = 0;  ///< To this run, before.
  };

  /// One run's claim. Only its thread asks and waits, but any may call leave().
  class Ticket : public Claim {
   public:
    /// After an answer.
    const Verdict& verdict() const { return verdict_; }

   private:
    friend class Gate;

    Verdict verdict_;
    std::atomic<std::uint32_t> signals_{0};  // Its thread sleeps on this. It publishes no data.
    std::optional<Seconds> waiting_since_;
    std::optional<Seconds> cpu_time_;               // At the last look.
    std::optional<std::uint64_t> load_when_short_;  // Of other runs, if it lacked memory.
  };

  Gate(System& system, Pool& pool);

  // Relaxed, here and below: a run that just misses a change is served as before it.
  bool has_limit() const { return has_limit_.load(std::memory_order_relaxed); }
  /// The most that the pool may hold now.
  std::uint64_t pool_ceiling() const { return ceiling_.load(std::memory_order_relaxed); }

  /// Each is true once the ticket has its answer. Until then, call wait() or withdraw().
  bool enter(Ticket& ticket, Member& member, const Demand& demand, int threads);
  bool ask_for(Ticket& ticket, std::uint64_t bytes);
  /// It returns within a tenth of a second. `demand` replaces the one that is pending.
  bool wait(Ticket& ticket, const Demand& demand);

  void withdraw(Ticket& ticket) noexcept;
  void leave(Ticket& ticket) noexcept;

  /// Measures the process, so that runs seldom have to. Returns the time until it is due again.
  Seconds watch();

  /// Waits for pages that the pool is giving back, if they would take it past its ceiling.
  void let_pool_settle() { pool_.settle_within(pool_ceiling()); }

  /// Counts what runs hold in the ordinary allocator because the pool had no room for it.
  void count_unpooled(std::int64_t change);

 private:
  // Any further threads notice at their next tick.
  static constexpr std::size_t max_woken_at_once = 64;

  static Member& member_of(const Claim& claim) { return static_cast<Member&>(*claim.tenant); }

  void note_limits();
  std::uint64_t room_beside(std::uint64_t outside) const;
  bool ask(Ticket& ticket, const Demand& demand, void (Queue::*join)(Claim&));
  bool decide(Lock& lock, const Ticket* own, bool is_final) noexcept;
  void answer(Ticket& ticket);
  void note_shortfall(Ticket& ticket);
  void signal(Ticket& ticket);
  void end_wait(Ticket& ticket, Seconds now);
  void forget_other_threads();

  // gate_measuring.cpp has these.
  std::optional<std::uint64_t> sample_outside(bool is_exact);
  void measure(bool is_exact);
  void measure_for(std::uint64_t new_demand);
  void make_room_for(const Demand& demand);
  void look_for_stalls();
  void forget_old_stalls();

  System& system_;
  Pool& pool_;
  std::atomic<bool> has_limit_{false};
  std::atomic<std::uint64_t> ceiling_{UINT64_MAX};
  std::atomic<std::uint64_t> spare_{0};  // What runs could yet take of half the room.
  std::atomic<std::uint64_t> unpooled_{0};
  std::atomic<Seconds> measured_at_{Seconds::min()};
  std::atomic<Seconds> measured_exactly_at_{Seconds::min()};

  // mutex_ guards all that follows.
  Queue queue_{[this](Claim& claim) { answer(static_cast<Ticket&>(claim)); }};
  Queue::Supply supply_;  // Of the latest decision.
  std::multiset<std::uint64_t> limits_;
  OutsideMemory outside_;
  boost::container::static_vector<const std::atomic<std::uint32_t>*, max_woken_at_once> to_wake_;
  std::uint64_t poller_ = 0;  // The number of the claim that watches for room.
  std::uint64_t outside_at_trim_ = 0;
  bool is_trimming_ = false;
  Seconds trimmed_at_ = Seconds::min();
  Seconds looked_at_ = Seconds::min();
  mutable ForkSafeMutex mutex_{this, [this] { forget_other_threads(); }};
};

}  // namespace memplan::detail
