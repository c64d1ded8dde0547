#include "plans/merge_traces.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/hash.h"
#include "memplan/verify.h"

namespace memplan::detail {
namespace {

// A joined trace starts afresh once it is this many times as long as one run's.
constexpr std::size_t max_joined_runs = 16;

// A size that depends on data gets one part in this many more than the largest seen.
constexpr std::uint64_t data_dependent_headroom_share = 8;

// The padding of a buffer as large as the peak. It is what rounding by strides adds on the zoo.
constexpr double least_padding = 0.02;

// The sizes of the result suit the smaller request. Larger ones stretch the plan.
void take_smaller_shape(Trace& merged, const Trace& other) {
  if (merged.shape.sizes != other.shape.sizes) merged.shape.sizes = 0;
  merged.shape.elements = std::min(merged.shape.elements, other.shape.elements);
}

std::uint64_t size_at(std::uint64_t elements, const Trace& trace, std::size_t id) {
  const std::uint64_t size = trace.allocations[id].size;
  if (elements == 0 || elements == trace.shape.elements) return size;
  return static_cast<std::uint64_t>(
      std::ceil(static_cast<double>(size) * elements / static_cast<double>(trace.shape.elements)));
}

Trace widen(const Trace& planned, const Trace& fresh) {
  Trace merged = fresh;
  take_smaller_shape(merged, planned);
  // A size that grew while the inputs' shapes did not depends on data, and may grow again.
  // With inputs, a hash of zero stands for several shapes.
  const bool same_shape = planned.shape.sizes == fresh.shape.sizes &&
                          (fresh.shape.sizes != 0 || fresh.shape.structure == 0);
  for (std::size_t id = 0; id < merged.allocations.size(); ++id) {
    const std::uint64_t before = size_at(merged.shape.elements, planned, id);
    const std::uint64_t now = size_at(merged.shape.elements, fresh, id);
    merged.allocations[id].size =
        now <= before ? before : now + (same_shape ? now / data_dependent_headroom_share : 0);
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
  take_smaller_shape(trace, tail);
}

}  // namespace

Trace merge_traces(const Trace& planned, Trace fresh, std::uint64_t max_events) {
  if (planned.events == fresh.events) return widen(planned, fresh);
  const std::uint64_t joined_events = planned.events.size() + fresh.events.size();
  if (joined_events <= std::min(max_events, max_joined_runs * fresh.events.size()) &&
      !std::ranges::includes(allocating_nodes(fresh), allocating_nodes(planned))) {
    append(fresh, planned);
  }
  return fresh;
}

void shrink_to(Trace& trace, std::uint64_t elements,
               std::span<const std::uint64_t> constant_sizes) {
  if (elements == 0 || elements >= trace.shape.elements) return;
  for (std::size_t id = 0; id < trace.allocations.size(); ++id) {
    std::uint64_t& size = trace.allocations[id].size;
    if (!std::ranges::binary_search(constant_sizes, size)) size = size_at(elements, trace, id);
  }
  trace.shape.elements = elements;
  trace.shape.sizes = 0;
}

void pad_for_other_shapes(Trace& trace) {
  const auto peak = static_cast<double>(lower_bound_of(buffers_of(trace)));
  for (Allocation& allocation : trace.allocations) {
    const auto size = static_cast<double>(allocation.size);
    allocation.size +=
        static_cast<std::uint64_t>(std::min(size, least_padding * std::sqrt(peak * size)));
  }
}

std::uint64_t order_hash(const Trace& trace) {
  std::uint64_t hash = 0;
  for (const Event event : trace.events) {
    mix(hash, std::uint64_t{event.id} << 2 | static_cast<std::uint64_t>(event.kind));
  }
  return hash;
}

}  // namespace memplan::detail
