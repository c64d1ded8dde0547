#include "memplan/tracing_allocator.h"

#include "core/pool_user.h"
#include "core/resolve_options.h"
#include "core/thread_runs.h"
#include "memplan/error.h"
#include "operator_names.h"
#include "request.h"

namespace memplan {

class TracingAllocator::Owner final : public detail::RunOwner {
 public:
  void finish(const detail::RunSetup& setup, const detail::Tally& /*tally*/,
              detail::RunOutcome outcome) override {
    const std::lock_guard guard(mutex);
    trace.reset();
    if (!outcome.completed) {
      problem = "the last run failed";
    } else if (!outcome.trace) {
      problem = "the last run passed the limit on events, or the heap ran out";
    } else {
      outcome.trace->shape = setup.shape;
      outcome.trace->environment = {TORCH_VERSION, setup.threads};
      trace = std::move(outcome.trace);
    }
  }

  const detail::PoolUser pool_user{detail::resolve_options({})};
  detail::ForkSafeMutex mutex;
  std::optional<Trace> trace;
  const char* problem = "no run has closed yet";
};

TracingAllocator::TracingAllocator(TraceOptions options)
    : options_(std::move(options)), owner_(std::make_shared<Owner>()) {}

Run TracingAllocator::run(Inputs inputs) {
  detail::Worker::instance().start();
  return Run(
      detail::open_run({.owner = owner_,
                        .recorder = std::make_unique<detail::Recorder>(
                            options_.max_events, detail::watch_operators(options_.module_name)),
                        .pool_budget = owner_->pool_user.budget(),
                        .shape = detail::shape_of(inputs),
                        .threads = detail::intra_op_threads()}));
}

Trace TracingAllocator::trace() const {
  const std::lock_guard guard(owner_->mutex);
  if (!owner_->trace) throw Error(std::string("there is no trace: ") + owner_->problem);
  return *owner_->trace;
}

}  // namespace memplan
