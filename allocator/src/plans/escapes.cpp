#include "plans/escapes.h"

#include <functional>
#include <vector>

#include "base/hash.h"

namespace memplan::detail {
namespace {

// Past this the runs keep most of what they make, and the traces show that by themselves.
constexpr std::size_t max_escapes = 1 << 14;

std::vector<std::uint64_t> names_of_allocations(const Trace& trace) {
  std::vector<std::uint64_t> next_of_origin;
  for (const Origin& origin : trace.origins) {
    mix(next_of_origin.emplace_back(std::hash<std::string>()(origin.op)),
        std::hash<std::string>()(origin.module));
  }
  std::vector<std::uint64_t> names;
  names.reserve(trace.allocations.size());
  for (const Allocation& allocation : trace.allocations) {
    names.push_back(next_of_origin[allocation.origin]++);
  }
  return names;
}

}  // namespace

void Escapes::learn(const RunReport& run) {
  // A run that lost its place may have put an output in the slot of some other buffer.
  const bool lost_its_place = run.tally.count_of(Deviation::extra_allocation) > 0 ||
                              run.tally.count_of(Deviation::missing_allocation) > 0;
  if (run.escaped_slots.empty() || lost_its_place) return;
  const std::vector<std::uint64_t> names = names_of_allocations(run.schedule->plan.trace);
  const std::lock_guard guard(mutex_);
  for (const std::uint32_t id : run.escaped_slots) {
    if (names_.size() < max_escapes) names_.insert(names[id]);
  }
}

void Escapes::forget() {
  const std::lock_guard guard(mutex_);
  names_.clear();
}

void Escapes::place_apart(Trace& trace) const {
  const std::vector<std::uint64_t> names = names_of_allocations(trace);
  const std::lock_guard guard(mutex_);
  std::erase_if(trace.events, [&](Event event) {
    return event.kind == Event::Kind::free && names_.contains(names[event.id]);
  });
}

}  // namespace memplan::detail
