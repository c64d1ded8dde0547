#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "admission/account.h"
#include "admission/holdings.h"
#include "admission/refusal.h"
#include "estimates/heap_history.h"
#include "memplan/request_sizes.h"

namespace memplan::detail {

class Permit;

/// A wait for memory or for a turn, with the way to wake whoever is behind it.
struct Waiter : Wait, Turn {
  Waiter(Permit& its_permit, Account* its_account);

  Permit& permit;
  Account* const account;  ///< Whose statistics and max_wait_seconds apply, if any one's.
  Turns* turns = nullptr;  ///< Where it takes a turn, if it does.
  bool awaits_turn = false;
  std::function<void()> on_answer;  ///< Empty if a thread sleeps on `signal` instead.
  /// It becomes 1 with the answer. Relaxed: the sleeper then takes the gate's lock.
  std::atomic<std::uint32_t> signal{0};
  Seconds deadline = Seconds::max();
  int disk_error = 0;  ///< The errno with which its tensor could not be spilled.
  Refusal refusal;
  WaitTotals::Open counted;
};

/// While this lives, the thread that made it works for a permit. That tells the gate whether the
/// request is at work, and whether all of it is waiting. Any thread may destroy it.
class WorkingThread : public boost::intrusive::list_base_hook<> {
 public:
  /// The permit must outlive it.
  explicit WorkingThread(Permit& permit);
  WorkingThread(const WorkingThread&) = delete;
  WorkingThread& operator=(const WorkingThread&) = delete;
  ~WorkingThread();

 private:
  friend class Gate;

  Permit& permit_;
  System::ThreadId id_ = 0;
  Seconds cpu_time_{0};
};

/// A request's leave to use memory, as the gate sees it. A subclass says what the request needs,
/// and has it leave the gate before it is destroyed.
class Permit : public Reservation {
 public:
  struct Estimate {
    Demand demand;
    std::uint64_t certain_bytes = 0;       ///< With less room than this, it is refused untried.
    std::uint64_t certain_heap_bytes = 0;  ///< The part of that which cannot spill.
    std::uint64_t likely_bytes = 0;        ///< For messages. Zero if nothing tells.
    Seconds work = Seconds::max();
    int threads = 1;  ///< Its intra-op threads.
  };

  /// Without an account, it stands for one tensor outside any request.
  Permit(Gate& its_gate, Account* its_account) : gate(its_gate), entry_(*this, its_account) {}
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  virtual ~Permit() = default;

  /// The request's own thread calls these, with no lock held. `room` is the most that it could
  /// have.
  virtual Estimate estimate(std::uint64_t room) = 0;
  virtual MemoryLimitError error_for(const Refusal& refusal) = 0;

  /// What it cannot run without, although that lies outside it. The gate's lock may be held.
  virtual std::uint64_t input_bytes() const { return 0; }

  /// For the record of requests.
  virtual std::string_view name() const = 0;
  virtual const RequestSizes* sizes() const { return nullptr; }

  Account* account() const { return entry_.account; }

  Gate& gate;

 private:
  friend class Gate;
  friend class Grant;
  friend class WorkingThread;

  // The gate's lock guards these.
  Waiter entry_;
  Estimate estimate_;
  Holdings::List holdings_;
  boost::intrusive::list<WorkingThread> working_;
  std::uint64_t peak_bytes_ = 0;
  std::uint64_t starts_when_alone_ = 0;  // The gate's count at its start, if no other was open.
  HeapHistory::Measurement heap_;
  bool is_measured_ = false;
  bool has_spilled_ = false;
  Seconds waited_{0};
  Seconds work_{0};
  std::optional<MemoryLimitError::Reason> refused_as_;
  std::uint64_t refused_bytes_ = 0;
  UnlinkingHook among_permits_;

  using List = boost::intrusive::list<
      Permit, boost::intrusive::member_hook<Permit, UnlinkingHook, &Permit::among_permits_>,
      boost::intrusive::constant_time_size<false>>;
};

inline Waiter::Waiter(Permit& its_permit, Account* its_account)
    : Wait{&its_permit}, Turn{&its_permit}, permit(its_permit), account(its_account) {}

}  // namespace memplan::detail
