#include "memplan/tracing_allocator.h"

#include "base/options.h"
#include "memplan/error.h"
#include "operator_names.h"
#include "read_inputs.h"
#include "run/thread_runs.h"

namespace memplan {

class TracingAllocator::Owner final : public detail::RunOwner {
 public:
  explicit Owner(TraceOptions options)
      : RunOwner(detail::process_runtime(), detail::resolve_options({})),
        options_(std::move(options)) {}

  detail::RunSetup prepare(const detail::RunShape& /*shape*/) override {
    return {.max_trace_events = options_.max_events,
            .origins = detail::watch_operators(options_.module_name)};
  }

  void finish(const detail::RunShape& shape, detail::RunReport& run) override {
    std::optional<Trace> earlier;  // Freed after the lock is released.
    const std::lock_guard guard(mutex_);
    earlier.swap(trace_);
    if (!run.completed) {
      problem_ = "the last run failed";
    } else if (!run.trace) {
      problem_ = "the last run passed the limit on events, or the heap ran out";
    } else {
      run.trace->shape = shape.shape();
      run.trace->environment = {TORCH_VERSION, shape.threads};
      trace_ = std::move(run.trace);
    }
  }

  Trace trace() const {
    const std::lock_guard guard(mutex_);
    if (!trace_) throw Error(std::string("there is no trace: ") + problem_);
    return *trace_;
  }

 private:
  const TraceOptions options_;
  mutable detail::ForkSafeMutex mutex_;
  std::optional<Trace> trace_;
  const char* problem_ = "no run has closed yet";
};

TracingAllocator::TracingAllocator(TraceOptions options)
    : owner_(std::make_shared<Owner>(std::move(options))) {}

Run TracingAllocator::run(Inputs inputs) {
  return Run(detail::open_run(owner_, detail::read_inputs(inputs), detail::Nesting::starts));
}

Trace TracingAllocator::trace() const {
  return owner_->trace();
}

}  // namespace memplan
