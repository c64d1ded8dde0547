#include "run/thread_runs.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace memplan::detail {

constinit thread_local RunState* innermost_run = nullptr;

namespace {

// Trivial, so it can still be read once the thread's stack of runs is destroyed.
constinit thread_local bool thread_is_exiting = false;

class RunStack {
 public:
  ~RunStack() {
    thread_is_exiting = true;
    waiting_.clear();
    while (innermost_) close(*innermost_, false);
  }

  /// Drops the runs that other threads closed, wherever they lie.
  void drop_ended() {
    for (RunState* run = innermost_.get(); run != nullptr;) {
      run = run->has_ended() && close(*run, false) ? innermost_.get() : run->outer.get();
    }
  }

  bool has_run_of(const void* owner) const {
    const RunState* run = innermost_.get();
    while (run != nullptr && (run->has_ended() || run->owner_identity() != owner)) {
      run = run->outer.get();
    }
    return run != nullptr;
  }

  void start(std::shared_ptr<RunState> run) {
    run->start(innermost_.get());
    if (innermost_) innermost_->note_nested_run();
    run->outer = std::move(innermost_);
    innermost_ = std::move(run);
    innermost_run = innermost_.get();
  }

  void add_waiting(std::shared_ptr<RunState> run) {
    std::erase_if(waiting_, [](const auto& other) { return other->has_ended(); });
    waiting_.push_back(std::move(run));
  }

  /// False if the run is not this thread's.
  bool close(RunState& run, bool completed) {
    std::shared_ptr<RunState>* link = &innermost_;
    while (*link && link->get() != &run) link = &(*link)->outer;
    if (!*link)
      return std::erase_if(waiting_, [&](auto& other) { return other.get() == &run; }) > 0;
    const auto keep_alive = std::exchange(*link, std::move(run.outer));
    innermost_run = innermost_.get();
    run.close(completed, thread_is_exiting);
    if (!waiting_.empty()) start_successor(run.owner_identity());
    return true;
  }

 private:
  void start_successor(const void* owner) try {
    const auto found = std::ranges::find_if(waiting_, [&](const auto& run) {
      return !run->has_ended() && run->owner_identity() == owner;
    });
    if (found == waiting_.end() || has_run_of(owner)) return;
    auto successor = std::move(*found);
    waiting_.erase(found);
    start(std::move(successor));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is served as no run is.
  }

  std::shared_ptr<RunState> innermost_;
  std::vector<std::shared_ptr<RunState>> waiting_;
};

RunStack& run_stack() {
  thread_local RunStack stack;
  return stack;
}

}  // namespace

RunState* current_run() noexcept {
  if (innermost_run != nullptr && innermost_run->has_ended()) run_stack().drop_ended();
  return innermost_run;
}

std::shared_ptr<RunState> open_run(std::shared_ptr<RunOwner> owner, RunShape request,
                                   Nesting nesting) noexcept try {
  if (thread_is_exiting) return nullptr;
  RunStack& stack = run_stack();
  stack.drop_ended();
  const bool waits = nesting == Nesting::waits && stack.has_run_of(owner.get());
  auto run = std::make_shared<RunState>(std::move(owner), std::move(request));
  waits ? stack.add_waiting(run) : stack.start(run);
  return run;
} catch (const std::exception&) {
  return nullptr;
}

void close_run(RunState& run, bool completed) noexcept {
  if (innermost_run == nullptr || !run_stack().close(run, completed)) {
    run.close_from_elsewhere(completed);
  }
}

}  // namespace memplan::detail
