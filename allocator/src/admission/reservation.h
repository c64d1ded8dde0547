#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "admission/account.h"
#include "admission/holdings.h"
#include "admission/refusal.h"
#include "admission/ticket.h"

namespace memplan::detail {

class Reservation;

/// A wait, with the way to wake whoever is behind it. Only the gate uses it.
struct Waiter : Wait {
  Reservation* reservation = nullptr;
  Account* account = nullptr;       ///< Whose statistics and max_wait_seconds apply.
  std::function<void()> on_answer;  ///< Empty if a thread sleeps on `signal` instead.
  /// It becomes 1 with the answer. Relaxed: the sleeper then takes the gate's lock.
  std::atomic<std::uint32_t> signal{0};
  Refusal refusal;
  bool is_queued = false;  ///< It counts in its model's queue_length.
  Shortfall::Waits Shortfall::* cause = nullptr;
  std::uint64_t limit_needed = 0;
};

/// A request as the gate sees it. A subclass says what it needs. It must be held by a shared_ptr,
/// and must have left the gate before it is destroyed.
class Reservation : public Ticket, public std::enable_shared_from_this<Reservation> {
 public:
  /// What a request is likely to need.
  struct Estimate {
    Demand demand;
    std::uint64_t likely_bytes = 0;  ///< For messages. Zero if nothing tells.
  };

  /// Without an account, it stands for one tensor outside any request.
  Reservation(Account* its_account, QueuedKind& its_kind) : account(its_account) {
    kind = &its_kind;
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  virtual ~Reservation() = default;

  /// Any thread may call these, with no lock held. While the request waits, estimate() is called
  /// again when its kind has learned something. `room` is the most that any request could have.
  virtual Estimate estimate(std::uint64_t room) = 0;
  virtual MemoryLimitError error_for(const Refusal& refusal) = 0;

  Account* const account;

 private:
  friend class Gate;
  friend class Grant;

  // The gate's lock guards these.
  Waiter start_;
  Holdings::List holdings_;
  std::uint64_t likely_bytes_ = 0;
  std::uint64_t peak_bytes_ = 0;
  std::uint64_t outside_at_start_ = 0;
  bool started_trimmed_ = false;
  System::ThreadId thread_ = 0;       // That asked for it.
  System::ThreadId loop_thread_ = 0;  // The same, if that runs an event loop.
  Seconds waited_{0};
};

}  // namespace memplan::detail
