#pragma once

#include <array>
#include <string_view>

namespace memplan::cli {

/// A figure that arms are compared by.
struct Measure {
  std::string_view name;   ///< In ratios and requirements.
  std::string_view field;  ///< Its value among an arm's results.
  bool is_time;            ///< It drifts with the machine.
  double floor;            ///< Smaller values count as this, so that a ratio means something.
};

inline constexpr std::array<Measure, 9> measures = {{
    {"latency", "latency_seconds", true, 1e-9},
    {"throughput", "requests_per_second", true, 1e-9},
    {"p50", "p50_seconds", true, 1e-9},
    {"p99", "p99_seconds", true, 1e-9},
    {"cpu_time", "cpu_seconds_per_request", true, 1e-9},
    {"faults", "faults_per_request", false, 1},
    {"peak_rss", "peak_rss_bytes", false, 1e6},
    {"steady_rss", "steady_rss_bytes", false, 1e6},
    {"idle_rss", "idle_rss_bytes", false, 1e6},
}};

}  // namespace memplan::cli
