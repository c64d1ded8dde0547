#include "run/demands.h"

#include <algorithm>
#include <bit>

#include "sizing/size_functions.h"

namespace memplan::detail {
namespace {

// More than any warm-up has, so the model is one that cannot be planned or predicted.
constexpr std::uint64_t unpredicted_runs_alone = 16;

void raise_to(std::atomic<std::uint64_t>& most, std::uint64_t value) {
  std::uint64_t known = most.load(std::memory_order_relaxed);
  while (known < value && !most.compare_exchange_weak(known, value, std::memory_order_relaxed)) {
  }
}

}  // namespace

// Outputs come on top of the arena, since its top may be another run's by the time they are made.
Demand Demands::of_predicted(std::uint64_t bytes, const Schedule* schedule, Scale scale) {
  if (schedule == nullptr) return {bytes, 0};
  const std::uint64_t arena = scale(schedule->arena_bytes);
  const std::uint64_t expected =
      std::min(bytes, scale(round_up(schedule->peak_bytes, slot_alignment)));
  const std::uint64_t outputs = scale(round_up(schedule->output_bytes, slot_alignment));
  return {std::max(bytes, arena + outputs + (bytes - expected)), std::max(arena, expected)};
}

Demand Demands::of_unpredicted(const RunShape& request) const {
  if (runs_.load(std::memory_order_relaxed) < unpredicted_runs_alone) return {.is_known = false};
  for (std::size_t bits = std::bit_width(request.digest.elements); bits < most_bytes_.size();
       ++bits) {
    const auto most = static_cast<double>(most_bytes_[bits].load(std::memory_order_relaxed));
    if (most > 0) return {static_cast<std::uint64_t>(most * inexact_margin), 0};
  }
  return {.is_known = false};
}

void Demands::note_unpredicted(const RunShape& request, const RunReport& run) {
  raise_to(most_bytes_[std::bit_width(request.digest.elements)],
           std::max<std::uint64_t>(run.tally.peak_bytes, 1));
  runs_.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace memplan::detail
