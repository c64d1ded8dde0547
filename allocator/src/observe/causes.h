#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "replay/run_report.h"
#include "sizing/run_shape.h"

namespace memplan::detail {

/// What one run can show to be wrong.
enum class Cause : std::uint8_t {
  gradients,
  other_thread,
  forked_tasks,
  mobile_allocator,
  displaced_allocator,
  no_allocations,
  pool_budget,
  arena_refused,
  long_run,
  shape_classes,
  hidden_shapes,
  data_dependent,
};
inline constexpr std::size_t cause_count = static_cast<std::size_t>(Cause::data_dependent) + 1;

struct Symptom {
  Cause cause;
  std::uint64_t bytes = 0;  ///< What it kept out of a plan, or made a plan set aside in vain.
  std::uint64_t need = 0;   ///< What the option at fault would have had to be.
  std::string_view op;      ///< It points into the run's report.
};

/// The symptom of a completed run that involves the most bytes, if it has any.
/// `signs` are from its model's latest traced run.
std::optional<Symptom> symptom_of(const RunShape& shape, const RunReport& run,
                                  const OperatorSigns& signs, std::uint64_t max_trace_events);

}  // namespace memplan::detail
