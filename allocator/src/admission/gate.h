#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "admission/exhaustion.h"
#include "admission/grant.h"
#include "admission/permit.h"
#include "admission/queue.h"
#include "admission/scene.h"
#include "base/background_thread.h"
#include "room/room.h"

namespace memplan::detail {

/// Where requests and large tensors wait for memory and for a turn. It puts each question to the
/// queue or to the turns, under one lock, and wakes whoever waits for the answer. A thread of its
/// own keeps the room true, and looks for requests that have stopped. Thread-safe.
///
/// A call that waits throws MemoryLimitError if it is refused, or Interrupted.
class Gate {
 public:
  /// What a request turned out to need.
  struct Departure {
    std::uint64_t peak_bytes = 0;
    Seconds work{0};
    std::optional<HeapHistory::Measurement> heap;  ///< Only if it says something.
  };

  /// A smaller tensor is never stopped.
  static constexpr std::uint64_t min_large_bytes = 32 << 10;
  /// Each request is given this much for MKL's buffers, small tensors and new kernels.
  static constexpr std::uint64_t request_margin_bytes = 4 << 20;

  Gate(System& system, Pool& pool);
  ~Gate() { thread_.reset(); }

  // Relaxed: whatever just misses a change is served as before it.
  bool has_limit() const { return has_limit_.load(std::memory_order_relaxed); }
  /// True under a limit, from the first request on.
  bool stops_tensors() const { return stops_tensors_.load(std::memory_order_relaxed); }
  /// Whether it counts a tensor that is not the pool's.
  bool holds_unpooled() const { return room_.meter.unpooled() > 0 || room_.spill.has_blocks(); }
  /// Whether a new tensor counts in full at once. While loading, only its written pages may.
  bool counts_unwritten() const {
    return stops_tensors() || may_spill_.load(std::memory_order_relaxed);
  }
  Spill& spill() { return room_.spill; }
  /// No request of a parent goes on in its child.
  std::uint64_t forks() const { return forks_.load(std::memory_order_relaxed); }

  /// Waits until the request may start.
  void enter(Permit& permit);
  /// The same for an event loop. Until the result is empty, call it again after `on_answer` or
  /// after that time. Any thread may call `on_answer`, which must not come back to the gate.
  std::optional<Seconds> try_enter(Permit& permit, std::function<void()> on_answer);
  /// Trims the heap and follows it closely, if that will teach the request's kind something.
  /// Returns what the process then holds outside tensors, if the request has it to itself.
  std::optional<std::uint64_t> begin_measuring(Permit& permit);
  /// Estimates a request again, and throws if it turns out to need more than there can be.
  void reconsider(Permit& permit);
  /// Empty if it has not started. It comes before leave(), so that the next request can gain by it.
  std::optional<Departure> departure_of(Permit& permit);
  /// Ends a request, or its wait to start. None of its threads may be waiting.
  void leave(Permit& permit, bool completed) noexcept;

  /// Around a run of a model that has a number in max_concurrent_runs.
  void take_turn(Waiter& turn);
  void end_turn(Waiter& turn) noexcept;

  /// The caller must keep `permit` open until the grant is kept. It may be null.
  Grant take(Permit* permit, std::uint64_t size, Need need = Need::memory);
  /// Under a limit, before the first request. It never waits. Returns a spilled block, or null if
  /// malloc may serve the tensor. Then note_loaded() follows.
  void* take_while_loading(std::uint64_t size);
  void note_loaded(void* memory, std::uint64_t size);
  /// What a request that is spilling may still keep in memory. Empty for any other.
  std::optional<std::uint64_t> memory_while_spilling(const Permit& permit);
  /// Whether take() would have to wait just now.
  bool is_short_of(const Permit* permit, std::uint64_t size);
  /// Counts memory that the pool holds already.
  void adopt(Permit* permit, const void* key, std::uint64_t size) noexcept;
  // A free calls these three, so they only count and wake.
  /// Call it before memory is freed, and note_freed() after. With a size of 0 the key is forgotten.
  void shrink(const void* key, std::uint64_t size) noexcept;
  void note_freed() noexcept;
  /// Says that a request will not hold more than this again.
  void lower(Permit& permit, std::uint64_t bytes) noexcept;

  /// The most that a request could have to itself, as things are now.
  std::uint64_t room();
  bool can_serve();
  /// Returns what the process holds outside tensors, once the heap is trimmed.
  std::uint64_t trim_heap();
  void describe(const Account& account, Stats& stats);
  /// Empty unless a request was lately refused, or many waited.
  std::optional<Shortfall> shortfall(const Account& account);
  Distributions distributions(const Account& account);
  Scene scene();
  /// That of the first model with a limit.
  Log log();
  /// Empty outside a service.
  std::optional<std::filesystem::path> service_folder();

  /// Does what is due, and returns the time until more will be.
  Seconds watch() noexcept;
  /// Ends the gate's thread until the next request, unless one is open or waiting.
  void park();
  /// Tells the other workers that the pool has shrunk, while no thread is there to do so.
  void publish_after_trim();
  void leave_service() noexcept;

 private:
  friend class Account;
  friend class Grant;
  friend class WorkingThread;

  // How often its thread looks: while it measures a heap, while all is quiet, and with no limit.
  static constexpr Seconds close_interval{0.002};
  static constexpr Seconds idle_interval{0.1};
  static constexpr Seconds longest_sleep{3600};

  void apply_limits();
  void start_again_in_child();
  Lock ready_lock();

  Supply supply() const { return room_.supply(queue_.claimed(room_.meter.used_bytes())); }
  double own_cores() const { return cores_ / static_cast<double>(1 + room_.others().busy); }
  void set_ceiling();
  bool has_waits() const;
  WaitTotals& totals_of(const Waiter& waiter);
  void wake(Waiter& waiter, Wait::Answer answer);
  void decide(bool is_final = false) noexcept;
  void decide_with_lease(bool is_final = false) noexcept;
  void follow_decision(bool is_unanswered) noexcept;
  void decide_for_waits() noexcept;
  Refusal refusal_of(const Waiter& waiter);

  Seconds max_wait_of(const Waiter& waiter) const;
  void refuse_if_hopeless(Lock& lock, Waiter& waiter, std::uint64_t bytes);
  void ask_for_memory(Waiter& waiter);
  void ask_for_turn(Waiter& waiter);
  void withdraw(Waiter& waiter);
  bool is_answered(Lock& lock, Waiter& waiter);
  Seconds time_to_deadline(const Waiter& waiter);
  void sleep(Lock& lock, Waiter& waiter);
  void finish_waiting(Lock& lock, Waiter& waiter);

  void estimate(Lock& lock, Permit& permit);
  bool advance(Lock& lock, Permit& permit);
  void end(Permit& permit, bool completed);
  void summarise(const Permit& permit, std::string_view state, RequestSummary& summary) const;
  void record(const Permit& permit, bool completed) noexcept;
  void note_granted(Permit* permit, std::uint64_t size);
  Grant take_for(Lock& lock, Permit& permit, std::uint64_t size, Need need);
  void spill_if_hopeless(Lock& lock, Permit& permit, std::uint64_t bytes);
  std::uint64_t bytes_to_keep(const Permit& permit) const;
  Grant spill_for(Lock& lock, Waiter& waiter);
  void write_pages(void* memory, std::uint64_t size);
  std::uint64_t bytes_for_malloc() const;
  std::uint64_t kept_bytes() const;
  bool is_alone(const Permit& permit) const;
  bool hold(const void* key, const Holdings::Holding& holding) noexcept;
  void release(const void* key, std::uint64_t size);

  Seconds note_work(WorkingThread& thread);
  void look_at_threads(Lock& lock);
  /// A shortage that it finds began at `since`, or with Seconds::max() may not have begun.
  void look_for_exhaustion(Seconds since);
  Seconds time_to_next_watch(Seconds now) const;
  void wake_watch_if_late(Lock& lock);
  const Account* first_with_limit() const;

  System& system_;
  // Relaxed: they publish no data.
  std::atomic<bool> has_limit_{false};
  std::atomic<bool> stops_tensors_{false};
  std::atomic<bool> writes_new_pages_{false};
  std::atomic<bool> has_holdings_{false};
  std::atomic<bool> may_spill_{false};
  std::atomic<std::uint64_t> unchecked_bytes_{0};  // Loaded since the last look at the process.
  std::atomic<std::uint64_t> forks_{0};

  // The mutex guards these.
  std::vector<Account*> accounts_;
  Room room_;
  Queue queue_;
  Turns cores_turns_;
  double cores_ = 1;
  Holdings holdings_;
  Exhaustion exhaustion_;
  WaitTotals loose_totals_;
  Permit::List permits_;  // From arrival to end, in that order.
  RequestLog request_log_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t starts_ = 0;
  std::uint64_t measured_permits_ = 0;
  bool is_ready_ = false;  // The room has been measured under these limits.
  Seconds core_time_{0};   // Used by working threads since the last look at them.
  Seconds threads_seen_at_{0};
  Seconds refused_at_ = Seconds::min();
  Seconds active_at_ = Seconds::min();
  Seconds next_watch_{0};

  std::optional<BackgroundThread> thread_;  // Optional, so that it can stop before the mutex goes.
  mutable ForkSafeMutex mutex_;
};

}  // namespace memplan::detail
