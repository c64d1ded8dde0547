#include "core/thread_runs.h"

#include "core/pool.h"

namespace memplan::detail {

constinit thread_local RunState* innermost_run = nullptr;

namespace {

// Trivial, so it can still be read once the thread's stack of runs is destroyed.
constinit thread_local bool thread_is_exiting = false;

class RunStack {
 public:
  ~RunStack() {
    thread_is_exiting = true;
    while (innermost_) close(*innermost_, false);
  }

  void push(std::shared_ptr<RunState> run) {
    run->outer = std::move(innermost_);
    innermost_ = std::move(run);
    innermost_run = innermost_.get();
  }

  /// False if the run is not open on this thread.
  bool close(RunState& run, bool completed) {
    std::shared_ptr<RunState>* link = &innermost_;
    while (*link && link->get() != &run) link = &(*link)->outer;
    if (!*link) return false;
    const auto keep_alive = std::exchange(*link, std::move(run.outer));
    innermost_run = innermost_.get();
    run.close(completed, thread_is_exiting);
    return true;
  }

 private:
  std::shared_ptr<RunState> innermost_;
};

RunStack& run_stack() {
  thread_local RunStack stack;
  return stack;
}

}  // namespace

RunState* current_run() noexcept {
  while (innermost_run != nullptr && innermost_run->abandoned()) {
    run_stack().close(*innermost_run, innermost_run->completed_elsewhere());
  }
  return innermost_run;
}

std::shared_ptr<RunState> open_run(RunSetup setup) {
  if (thread_is_exiting) return nullptr;
  RunStack& stack = run_stack();
  auto run = std::make_shared<RunState>(std::move(setup));
  stack.push(run);
  return run;
}

void close_run(RunState& run, bool completed) noexcept {
  if (innermost_run == nullptr || !run_stack().close(run, completed)) run.abandon(completed);
}

bool free_in_runs(void* pointer) noexcept {
  for (RunState* run = innermost_run; run != nullptr; run = run->outer.get()) {
    if (run->free(pointer)) return true;
  }
  if (!Pool::contains(pointer)) return false;
  Pool::instance().free(pointer);
  return true;
}

}  // namespace memplan::detail
