#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "admission/grant.h"
#include "admission/memory_watch.h"
#include "admission/request_history.h"
#include "admission/reservation.h"
#include "admission/served_requests.h"
#include "base/background_thread.h"
#include "memplan/stats.h"

namespace memplan::detail {

/// Where requests and large tensors wait for memory, and runs for their turn. It puts each question
/// to the queue, under the ledger's lock, and wakes the thread or calls the callback that waits for
/// the answer. A thread of its own drives the memory watch and the deadlines. Thread-safe.
///
/// A call that waits throws MemoryLimitError if it is refused, or Interrupted.
class Gate {
 public:
  /// Who asks for memory.
  struct Asker {
    Reservation* reservation = nullptr;  ///< It must outlive the grant.
    bool is_inner_run = false;           ///< It is a run between begin_run() and end_run().
    bool is_optional = false;            ///< It gets an empty grant in place of a refusal.
  };

  /// What a request turned out to need.
  struct Departure {
    std::uint64_t peak_bytes = 0;
    std::optional<HeapHistory::Measurement> heap;  ///< Only if it had the process to itself.
  };

  /// A smaller tensor is never stopped.
  static constexpr std::uint64_t min_large_bytes = 32 << 10;
  /// Each request is given this much for MKL's buffers, small tensors and new kernels.
  static constexpr std::uint64_t request_margin_bytes = 4 << 20;

  Gate(System& system, Pool& pool);

  // Relaxed: whatever just misses a change is served as before it.
  bool has_limit() const { return has_limit_.load(std::memory_order_relaxed); }
  /// True under a limit, from the first request on.
  bool stops_tensors() const { return stops_tensors_.load(std::memory_order_relaxed); }
  bool holds_unpooled() const {
    return ledger_.holdings.unpooled_bytes().load(std::memory_order_relaxed) > 0;
  }

  /// Waits until the request may start. `threads` are its intra-op threads.
  void enter(Reservation& reservation, int threads);
  /// The same for an event loop on the calling thread. After false, `on_answer` is called from any
  /// thread, with no lock held. Either way check_answer() must follow, unless the request leaves.
  bool enter_later(Reservation& reservation, std::function<void()> on_answer);
  void check_answer(Reservation& reservation);
  /// Trims the heap and follows it closely, if the request has the process to itself. Returns what
  /// the process then holds outside tensors.
  std::optional<std::uint64_t> begin_measuring(Reservation& reservation);
  /// Throws if a request that has started turns out to need more than there can be.
  void refuse_if_hopeless(Reservation& reservation);
  /// Empty if it has not started. It comes before leave(), so that the next request can gain by it.
  std::optional<Departure> departure_of(const Reservation& reservation) const;
  /// Ends a request, or its wait to start. If it was a surprise, those of its kind that are waiting
  /// are estimated again.
  void leave(Reservation& reservation, bool completed) noexcept;
  /// No request of a parent goes on in its child.
  std::uint64_t forks() const { return forks_.load(std::memory_order_relaxed); }

  /// Around a run inside a request. It waits for a turn of `turn_kind`, if that is given. False if
  /// the request has ended, and then end_run() must not follow.
  bool begin_run(Reservation& reservation, Account& model, QueuedKind* turn_kind, int threads);
  void end_run(Reservation& reservation, QueuedKind* turn_kind) noexcept;

  Grant take(const Asker& asker, std::uint64_t size);
  /// Whether take() would find too little room just now.
  bool is_short_of(const Reservation* reservation, std::uint64_t size);
  /// Counts memory that the pool holds already.
  void adopt(Reservation* reservation, const void* key, std::uint64_t size) noexcept;
  /// Call it before memory is freed, and note_freed() after. With a size of 0 the key is forgotten.
  void shrink(const void* key, std::uint64_t size) noexcept;
  void note_freed() noexcept;
  /// Says that a request will not hold more than this again.
  void lower(Reservation& reservation, std::uint64_t bytes) noexcept;

  /// The most that a request could have to itself, as things are now.
  std::uint64_t room();
  bool can_serve();
  std::uint64_t bytes_outside_requests();
  /// Returns what the process holds outside tensors, once the heap is trimmed.
  std::uint64_t trim_heap() { return watch_.trim(); }
  void describe(const Account& account, Stats& stats);
  /// Empty unless a request was lately refused, or many waited.
  std::optional<Shortfall> shortfall(const Account& account);
  /// Empty outside a service.
  std::optional<std::filesystem::path> service_folder();

  /// Does what is due, and returns the time until more will be.
  Seconds watch() noexcept;
  /// Ends the gate's thread until the next request. False if it is needed, or there was none.
  bool park();
  /// Tells the other workers that the pool has shrunk, while no thread is there to do so.
  void publish_after_trim();
  void leave_service() noexcept;

 private:
  friend class Account;
  friend class Grant;
  struct Wakeups;

  void add(Account& account);
  void join(Lock& lock, const Limits& limits);
  void remove(Account& account);
  void apply_limits();
  void start_again_in_child();
  void make_ready();
  void measure_if_new();

  Refusal refusal_of(const Waiter& waiter, Wait::Answer answer, Seconds now);
  WaitTotals& totals_of(const Waiter& waiter);
  Seconds max_wait_of(const Waiter& waiter) const;
  bool counts_loose_tensors(const Account& account) const;
  void note_queued(Waiter& waiter, Seconds now);
  void note_end_of_wait(Waiter& waiter, Seconds now);
  void note_admitted(Reservation& reservation);
  void conclude(Waiter& waiter, Seconds now, Wakeups& wakeups);
  void revise(Lock& lock, Waiter& waiter, Wakeups& wakeups);
  void decide(Lock& lock, bool looks_for_stalls = false) noexcept;

  bool is_hopeless(Lock& lock, std::uint64_t bytes);
  [[noreturn]] void refuse_at_once(Lock& lock, Waiter& waiter);
  bool ask(Lock& lock, Waiter& waiter);
  bool ask_to_start(Lock& lock, Reservation& reservation);
  void await(Lock& lock, Waiter& waiter);
  void throw_if_refused(Lock& lock, Waiter& waiter);
  Grant grant(Reservation* reservation, std::uint64_t size, Seconds now);
  Grant note_granted(Reservation* reservation, std::uint64_t size);
  Grant take_outside_requests(Lock& lock, std::uint64_t size, bool is_optional);
  bool should_trim_thread_caches(const Account& account) const;
  void wake_watch_if_late(Lock& lock);
  Seconds time_to_next_watch(Seconds now) const;

  System& system_;
  std::atomic<bool> has_limit_{false};
  std::atomic<bool> stops_tensors_{false};
  std::atomic<bool> is_ready_{false};   // Acquire and release: the first measurement is made.
  std::atomic<bool> has_waits_{false};  // Relaxed: a free that misses it is seen by watch().
  std::atomic<bool> writes_new_pages_{false};
  std::atomic<std::uint64_t> forks_{0};

  // The ledger's lock guards these.
  std::vector<Account*> accounts_;
  QueuedKind loose_tensors_;
  WaitTotals loose_totals_;
  ServedRequests served_;
  bool is_exhausted_ = false;
  bool is_joining_ = false;
  Seconds next_watch_{0};
  Seconds next_stall_look_{0};

  Ledger ledger_;
  MemoryWatch watch_;
  BackgroundThread thread_;  // Last, so that it stops before the others go.
};

}  // namespace memplan::detail
