#include "plans/merge_traces.h"

#include <algorithm>
#include <set>

#include "base/hash.h"
#include "replay/schedule.h"
#include "sizing/size_functions.h"

namespace memplan::detail {
namespace {

// A joined trace starts afresh once it is this many times as long as one run's.
constexpr std::size_t max_joined_runs = 16;

// The merged sizes are at least those of the larger shape, so the plan is named for that one.
void take_larger_shape(Trace& merged, const Trace& other) {
  if (other.shape.elements > merged.shape.elements) merged.shape = other.shape;
}

std::uint64_t most_held_by(const Trace& trace) {
  return trace.worst_bytes != 0 ? trace.worst_bytes : peak_bytes_of(trace);
}

Trace widen(const Trace& planned, const Trace& fresh) {
  Trace merged = fresh;
  take_larger_shape(merged, planned);
  // A size that changed while the inputs' shapes did not depends on data, and may grow again.
  // In a version 1 file, a hash of zero means that the plan was made for several shapes.
  const bool same_shape =
      planned.shape == fresh.shape && (fresh.shape.sizes != 0 || fresh.shape.elements <= 1);
  for (std::size_t id = 0; id < merged.allocations.size(); ++id) {
    const std::uint64_t before = planned.allocations[id].size;
    std::uint64_t& size = merged.allocations[id].size;
    if (same_shape && size != before && merged.worst_bytes == 0) {
      merged.worst_bytes = std::max(most_held_by(planned), most_held_by(fresh));
    }
    if (same_shape && size > before)
      size = static_cast<std::uint64_t>(static_cast<double>(size) * inexact_margin);
    size = std::max(size, before);
  }
  return merged;
}

std::set<std::uint32_t> allocating_nodes(const Trace& trace) {
  std::set<std::uint32_t> nodes;
  const Event* node = nullptr;
  for (const Event& event : trace.events) {
    if (event.kind == Event::Kind::node) node = &event;
    if (event.kind == Event::Kind::allocate && node != nullptr) nodes.insert(node->id);
  }
  return nodes;
}

void append(Trace& trace, const Trace& tail) {
  const auto allocations = static_cast<std::uint32_t>(trace.allocations.size());
  for (Event event : tail.events) {
    if (event.kind != Event::Kind::node) event.id += allocations;
    trace.events.push_back(event);
  }
  for (const Allocation& allocation : tail.allocations) {
    const auto origin = static_cast<std::uint32_t>(trace.origins.size() + allocation.origin);
    trace.allocations.push_back({allocation.size, origin});
  }
  trace.origins.insert(trace.origins.end(), tail.origins.begin(), tail.origins.end());
  for (const std::uint32_t first : tail.calls) trace.calls.push_back(first + allocations);
  take_larger_shape(trace, tail);
}

}  // namespace

Trace merge_traces(const Trace& planned, Trace fresh, std::uint64_t max_events) {
  if (planned.shape.tensors.empty() != fresh.shape.tensors.empty()) return fresh;
  if (planned.events == fresh.events) return widen(planned, fresh);
  const std::uint64_t joined_events = planned.events.size() + fresh.events.size();
  if (joined_events <= std::min(max_events, max_joined_runs * fresh.events.size()) &&
      !std::ranges::includes(allocating_nodes(fresh), allocating_nodes(planned))) {
    append(fresh, planned);
  }
  return fresh;
}

std::uint64_t order_hash(const Trace& trace) {
  std::uint64_t hash = 0;
  for (const Event event : trace.events) {
    mix(hash, std::uint64_t{event.id} << 2 | static_cast<std::uint64_t>(event.kind));
  }
  return hash;
}

}  // namespace memplan::detail
