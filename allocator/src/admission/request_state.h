#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "admission/gate.h"
#include "admission/request_kinds.h"

namespace memplan::detail {

/// One request, from its arrival until the last of its users lets go: the scope that opened it, and
/// each run or scope that joined. It turns what its kind has shown into a demand, and at its end
/// teaches its kind what it really held. Thread-safe.
class RequestState : public Reservation {
 public:
  /// `kinds` keeps the model alive.
  RequestState(std::shared_ptr<RequestKinds> kinds, RequestKind& its_kind, RequestSizes sizes,
               std::string name);
  ~RequestState() override;

  /// Waits until it may start. The caller is then its first user.
  void enter(int threads);
  /// As Gate::enter_later(). finish_entering() or release() must follow.
  bool enter_later(std::function<void()> on_answer);
  void finish_entering();

  /// Adds a user. False if the request has ended, or has not started.
  bool try_join();
  /// The request counts as completed if all its users say so.
  void release(bool completed) noexcept;
  bool is_open() const {
    return users_.load(std::memory_order_relaxed) > 0 && gate().forks() == forks_;
  }

  /// Whether it is a run that stands for itself, and so has a turn already.
  virtual bool is_run() const { return false; }
  /// Says that something else than that run draws on it.
  void note_shared() { is_shared_.store(true, std::memory_order_relaxed); }
  /// What such a run was granted beyond the needs of its plan.
  std::uint64_t slack_bytes() const { return slack_bytes_.load(std::memory_order_relaxed); }
  Gate& gate() const { return account->gate; }

  Estimate estimate(std::uint64_t room) final;
  MemoryLimitError error_for(const Refusal& refusal) final;

 protected:
  /// What a run's plan and its model's estimate say.
  struct RunNeeds {
    std::uint64_t certain_bytes = 0;
    std::optional<std::uint64_t> likely_bytes;
    std::uint64_t planned_bytes = 0;  ///< The most that it holds with an arena, or 0.
    std::uint64_t lead_in_bytes = 0;
  };

  virtual std::optional<RunNeeds> run_needs(std::uint64_t /*room*/) { return {}; }
  virtual std::string subject() const;
  virtual std::string advice(const Refusal& /*refusal*/) { return {}; }
  /// A subclass calls this as it is destroyed, since until then other threads may ask it things.
  void end(bool completed) noexcept;

 private:
  void learn(const Gate::Departure& departure, bool completed);

  const std::shared_ptr<RequestKinds> kinds_;
  RequestHistory& history_;
  const RequestSizes sizes_;
  const std::string name_;
  const std::uint64_t forks_;

  // Acquire and release: the last user sees all that the others noted.
  std::atomic<std::uint64_t> users_{0};
  // Relaxed: the gate's lock or the count above orders them.
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> has_ended_{false};
  std::atomic<bool> is_shared_{false};
  std::atomic<bool> wants_measuring_{false};
  std::atomic<bool> was_found_out_before_{false};
  std::atomic<std::uint64_t> too_large_bytes_{0};
  std::atomic<std::uint64_t> slack_bytes_{0};
};

}  // namespace memplan::detail
