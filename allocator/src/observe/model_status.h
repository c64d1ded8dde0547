#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "admission/request_log.h"
#include "memplan/stats.h"

namespace memplan::detail {

/// What a model tells the outside of itself.
struct ModelStatus {
  std::string label;  ///< Its name, with a number if another in its process has that too.
  Stats stats;
  std::vector<Finding> findings;
  Distributions distributions;
  int process = 0;  ///< Set if it was read from a report.
  bool has_ended = false;

  /// If not, there is nothing to tell of it.
  bool was_used() const {
    return stats.runs + stats.refusals + stats.waits > 0 || distributions.peak_bytes.sum > 0;
  }
};

enum class StatKind : std::uint8_t { counter, gauge };

/// Calls `visit(field, name, kind, meaning)` for each statistic that is one number.
void for_each_number(auto visit) {
  using CountsByName = Stats::CountsByName;
  const auto visit_if_number = [&]<class Type>(Type Stats::* field, auto... rest) {
    if constexpr (!std::is_same_v<Type, CountsByName>) visit(field, rest...);
  };
#define MEMPLAN_STAT(type, name, kind, meaning) \
  visit_if_number(&Stats::name, #name, StatKind::kind, meaning);
#include "memplan/stat_list.h"
#undef MEMPLAN_STAT
}

}  // namespace memplan::detail
