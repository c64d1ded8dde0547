#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "compare/measures.h"

namespace memplan::cli {

/// Such as "peak_rss<=0.9", or for another arm than memplan's, "memplan+tcmalloc:latency<=1".
struct Requirement {
  /// Throws Error, naming the cause.
  explicit Requirement(const std::string& its_text);

  std::string text;
  std::string arm = "memplan";
  const Measure* measure = nullptr;
  bool is_upper = true;
  double bound = 0;
};

/// Throws Error unless it holds a comparison with the figures that the requirements need.
nlohmann::json read_baseline(const std::string& path, const std::vector<Requirement>& requirements);

/// For each: its "text", "ratio", "low", "high", a "summary" of those, and an "outcome" of "met",
/// "missed" or "inconclusive". It is missed only if its whole interval is. `baseline` may be null.
nlohmann::json judge(const std::vector<Requirement>& requirements, const nlohmann::json& results,
                     const nlohmann::json& baseline);

}  // namespace memplan::cli
