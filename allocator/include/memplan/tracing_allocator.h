#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "memplan/inputs.h"
#include "memplan/run.h"
#include "memplan/run_allocator.h"
#include "memplan/trace.h"

namespace memplan {

struct TraceOptions {
  std::uint64_t max_events = 2'000'000;
  /// Called at each allocation, for Origin::module. It must not allocate tensors.
  std::function<std::string()> module_name;
};

/// Records the allocations and frees of a run, with the operator that made each.
class MEMPLAN_API TracingAllocator final : public RunAllocator {
 public:
  explicit TracingAllocator(TraceOptions options = {});

  /// With its inputs, a trace gives a plan that ModelMemory can match with requests.
  Run run(Inputs inputs = {});

  /// The trace of the run that closed last. Throws Error if there is none, or it is incomplete.
  Trace trace() const;

 private:
  class Owner;

  std::shared_ptr<Owner> owner_;
};

}  // namespace memplan
