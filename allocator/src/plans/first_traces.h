#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "plans/class_key.h"
#include "plans/merge_traces.h"

namespace memplan::detail {

/// Holds back a model's first traces. Its first runs differ from the rest, so its first plan waits
/// for two traces whose events come in the same order.
class FirstTraces {
 public:
  /// The JIT profiles the first run, and optimises during the second.
  static constexpr std::size_t unusual_runs = 2;

  /// The traces that can be planned now: none, or this one and the earlier ones of other shapes.
  std::vector<Trace> settle(Trace trace) {
    const std::uint64_t order = order_hash(trace);
    const ClassKey key = ClassKey::of(trace);
    const bool agrees = std::ranges::count(earlier_, order, &Earlier::order) > 0;
    // Traces of different shapes may never agree, so a new shape waits only for the unusual runs.
    const bool is_new_shape = std::ranges::count(earlier_, key, &Earlier::key) == 0;
    if (!agrees && earlier_.size() < (is_new_shape ? unusual_runs : max_waited_runs)) {
      earlier_.push_back({order, key, key.identity != 0 ? std::move(trace) : Trace()});
      return {};
    }
    std::vector<Trace> traces;
    traces.push_back(std::move(trace));
    // The earlier ones follow, the newest first. The very first is used only if it agrees.
    for (auto all = std::exchange(earlier_, {}); !all.empty(); all.pop_back()) {
      if (all.back().key.identity != 0 && (all.size() > 1 || all.back().order == order)) {
        traces.push_back(std::move(all.back().trace));
      }
    }
    return traces;
  }

 private:
  // After this many traces that all differ, the next is planned anyway.
  static constexpr std::size_t max_waited_runs = 4;

  struct Earlier {
    std::uint64_t order;
    ClassKey key;
    Trace trace;
  };

  std::vector<Earlier> earlier_;
};

}  // namespace memplan::detail
