#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "admission/gate.h"
#include "admission/request_kinds.h"

namespace memplan::detail {

/// The permit of one request. It is counted: each scope, run, thread or task that works for the
/// request holds it, and the request ends when the last lets go. It turns what its kind has shown
/// into a demand, and at its end teaches its kind what it really held. Thread-safe.
class RequestState : public Permit {
 public:
  /// `kinds` keeps the model alive. `threads` are its intra-op threads.
  RequestState(std::shared_ptr<RequestKinds> kinds, RequestKind& its_kind, RequestSizes sizes,
               std::string name, int its_threads);
  ~RequestState() override { end(false); }

  /// Waits until it may start. The caller then holds it.
  void enter();
  /// As Gate::try_enter(). release() must follow, unless it throws.
  std::optional<Seconds> try_enter(std::function<void()> on_answer);

  /// Adds a holder. False if the request has ended, or has not started.
  bool try_join();
  /// The request counts as completed if all its holders say so.
  void release(bool completed) noexcept;
  bool is_held() const {
    return holders_.load(std::memory_order_relaxed) > 0 && gate.forks() == forks_;
  }

  /// Whether it is a run that stands for itself.
  virtual bool is_run() const { return false; }
  /// What such a run was granted beyond the needs of its plan.
  std::uint64_t slack_bytes() const { return slack_bytes_; }

  // What follows in brackets tells kinds of call apart, and means nothing to a reader.
  std::string_view name() const final {
    return name_.empty() ? account()->limits.model_name
                         : std::string_view(name_).substr(0, name_.find('('));
  }
  const RequestSizes* sizes() const final { return &sizes_; }
  Estimate estimate(std::uint64_t room) final;
  MemoryLimitError error_for(const Refusal& refusal) final;

 protected:
  /// What a run's plan and its model's estimate say.
  struct RunNeeds {
    std::uint64_t certain_bytes = 0;
    std::optional<std::uint64_t> likely_bytes;
    std::uint64_t planned_bytes = 0;  ///< The most that it holds with an arena, or 0.
  };

  virtual std::optional<RunNeeds> run_needs(std::uint64_t /*room*/) { return {}; }
  virtual std::string subject() const;
  virtual std::string advice(const Refusal& /*refusal*/) { return {}; }

 private:
  void begin();
  void end(bool completed) noexcept;

  const std::shared_ptr<RequestKinds> kinds_;
  RequestHistory& history_;
  const RequestSizes sizes_;
  const std::string name_;
  const int intra_op_threads_;
  const std::uint64_t forks_;
  // These are written before it has a holder.
  std::uint64_t slack_bytes_ = 0;
  bool wants_measuring_ = false;

  // Acquire and release: the last holder sees all that the others noted.
  std::atomic<std::uint64_t> holders_{0};
  // Relaxed: the count above orders them.
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> has_ended_{false};
  std::atomic<bool> was_joined_{false};
};

}  // namespace memplan::detail
