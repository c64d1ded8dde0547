#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "admission/request_state.h"
#include "pool/lease.h"
#include "run/run_owner.h"

namespace memplan::detail {

/// One run's part in a request. Inside a request the run joins it. Outside,
/// it is a request of its own, whose reservation falls with its arena's top. It belongs to the run.
class RunShare {
 public:
  /// Waits until the run may start. `outer` is the share of the run around it on this thread.
  RunShare(const std::shared_ptr<RunOwner>& owner, const RunShape& shape, const RunShare* outer);
  /// For a run that works for no request.
  explicit RunShare(Runtime& runtime) : runtime_(runtime) {}
  RunShare(const RunShare&) = delete;
  RunShare& operator=(const RunShare&) = delete;
  ~RunShare() { leave(); }

  /// Null for a run of an allocator that is used by hand, outside any request.
  const std::shared_ptr<RequestState>& request() const { return request_; }
  void note_completed() { completed_ = true; }

  /// Empty if there is no memory limit, or if an optional size cannot be had.
  Grant take(std::uint64_t size, Need need);

  void note_arena(const Schedule& schedule, const Lease& lease);
  /// After each free of a slice.
  void note_top(std::uint64_t top) {
    if (top < top_to_report_) lower_arena(top);
  }
  /// Before the lease is closed.
  void give_up_arena();

 private:
  void leave() noexcept;
  void lower_arena(std::uint64_t top);

  Runtime& runtime_;
  std::shared_ptr<RequestState> request_;
  std::optional<WorkingThread> thread_;
  std::optional<Waiter> turn_;
  bool is_own_ = false;
  bool completed_ = false;

  const Lease* lease_ = nullptr;
  std::uint64_t top_step_ = 0;
  std::uint64_t top_to_report_ = 0;
  std::uint64_t bytes_beyond_arena_ = 0;
};

}  // namespace memplan::detail
