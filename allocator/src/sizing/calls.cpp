#include "sizing/calls.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/hash.h"
#include "sizing/common_items.h"

namespace memplan::detail {

Calls::Calls(const Trace& trace) : is_result_(trace.allocations.size(), true) {
  std::vector<bool> starts_call(trace.allocations.size(), trace.calls.empty());
  for (const std::uint32_t first : trace.calls) {
    if (first < starts_call.size()) starts_call[first] = true;
  }
  for (const Event event : trace.events) {
    if (event.kind == Event::Kind::node) continue;
    if (event.kind == Event::Kind::allocate && (calls_.empty() || starts_call[event.id])) {
      calls_.push_back({event.id});
      const Origin& origin = trace.origins[trace.allocations[event.id].origin];
      operators_.push_back(std::hash<std::string>()(origin.op));
    }
    Call& call = calls_.back();
    if (event.id < call.first) continue;
    call.end = std::max(call.end, event.id + 1);
    if (event.kind == Event::Kind::free) is_result_[event.id] = false;
    mix(call.inner_order, event.id - call.first);
  }
}

std::vector<std::uint32_t> Calls::results_of(const Call& call) const {
  std::vector<std::uint32_t> results;
  for (std::uint32_t id = call.first; id < call.end; ++id) {
    if (is_result_[id]) results.push_back(id);
  }
  return results;
}

std::vector<std::uint32_t> Calls::counterparts_in(const Calls& other) const {
  std::vector<std::uint32_t> counterparts(is_result_.size(), none);
  for (const auto& [here, there] : common_items(operators_, other.operators_)) {
    const Call& own = calls_[here];
    const Call& theirs = other.calls_[there];
    if (own.inner_order == theirs.inner_order && own.end - own.first == theirs.end - theirs.first) {
      std::iota(counterparts.begin() + own.first, counterparts.begin() + own.end, theirs.first);
      continue;
    }
    // Another kernel has other temporaries, and the same results.
    const auto own_results = results_of(own);
    const auto their_results = other.results_of(theirs);
    if (own_results.size() != their_results.size()) continue;
    for (std::size_t i = 0; i < own_results.size(); ++i) {
      counterparts[own_results[i]] = their_results[i];
    }
  }
  return counterparts;
}

}  // namespace memplan::detail
