#include "compare/figures.h"

#include <algorithm>

#include "compare/measures.h"
#include "compare/statistics.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr std::size_t max_points_in_curve = 240;

double growth(const ProcessRecord& process, std::uint64_t bytes) {
  return static_cast<double>(bytes) - static_cast<double>(process.loaded.bytes);
}

std::vector<double> request_seconds(const ProcessRecord& process) {
  std::vector<double> all;
  for (const Turn& turn : process.turns)
    all.insert(all.end(), turn.seconds.begin(), turn.seconds.end());
  return all;
}

// One value for each turn, or for each process. None if the measure was not taken.
std::vector<double> values_of(const ProcessRecord& process, std::string_view measure,
                              const Subject& subject) {
  if (measure == "p50") return {percentile(request_seconds(process), 0.5)};
  if (measure == "p99") return {percentile(request_seconds(process), 0.99)};
  if (measure == "peak_rss") return {growth(process, process.peak_bytes)};
  if (measure == "idle_rss") {
    return process.idle_bytes ? std::vector{growth(process, *process.idle_bytes)}
                              : std::vector<double>();
  }
  if (measure == "steady_rss" && subject.is_program) return {};
  std::vector<double> values;
  values.reserve(process.turns.size());
  for (const Turn& turn : process.turns) {
    const auto requests = static_cast<double>(turn.seconds.size());
    values.push_back(measure == "latency"      ? geometric_mean(turn.seconds)
                     : measure == "throughput" ? requests / turn.wall_seconds
                     : measure == "cpu_time"   ? turn.cpu_seconds / requests
                     : measure == "faults"     ? turn.faults / requests
                                               : growth(process, turn.at_end.bytes));
  }
  return values;
}

std::vector<double> all_values(const Measured& arm, std::string_view measure,
                               const Subject& subject) {
  std::vector<double> all;
  for (const ProcessRecord& process : arm.processes) {
    std::ranges::copy(values_of(process, measure, subject), std::back_inserter(all));
  }
  return all;
}

// Memory moves little within a process, so its turns are no independent samples.
Rounds rounds_of(const Measured& arm, const Measure& measure, const Subject& subject) {
  Rounds rounds;
  for (const ProcessRecord& process : arm.processes) {
    std::vector<double> values = values_of(process, measure.name, subject);
    if (values.empty()) continue;
    if (!measure.is_time)
      values = {measure.name == "faults" ? mean(values) : percentile(values, 0.5)};
    for (double& value : values) value = std::max(value, measure.floor);
    rounds.push_back(std::move(values));
  }
  return rounds;
}

// Thins the samples out, and keeps the highest of each stretch so that no peak is lost.
json curve_of(const ProcessRecord& process) {
  const std::size_t stretch = process.curve.size() / max_points_in_curve + 1;
  json points = json::array();
  for (auto first = process.curve.begin(); first != process.curve.end();) {
    const auto last = first + std::min<std::ptrdiff_t>(stretch, process.curve.end() - first);
    points.push_back(
        *std::ranges::max_element(first, last, {}, [](auto point) { return point.second; }));
    first = last;
  }
  return points;
}

}  // namespace

json figures_of(const Measured& arm, const Subject& subject) {
  std::vector<double> seconds, warm_ups;
  double wall_seconds = 0;
  for (const ProcessRecord& process : arm.processes) {
    std::ranges::copy(request_seconds(process), std::back_inserter(seconds));
    for (const Turn& turn : process.turns) wall_seconds += turn.wall_seconds;
    warm_ups.push_back(process.warm_up.wall_seconds);
  }
  const auto values = [&](std::string_view measure) { return all_values(arm, measure, subject); };
  const ProcessRecord& last = arm.processes.back();
  json figures = {{"latency_seconds", geometric_mean(values("latency"))},
                  {"p50_seconds", percentile(seconds, 0.5)},
                  {"p99_seconds", percentile(seconds, 0.99)},
                  {"requests_per_second", static_cast<double>(seconds.size()) / wall_seconds},
                  {"cpu_seconds_per_request", mean(values("cpu_time"))},
                  {"faults_per_request", mean(values("faults"))},
                  {"peak_rss_bytes", percentile(values("peak_rss"), 0.5)},
                  {"round_latency_seconds", values("latency")},
                  {"anonymous_rss_over_time", curve_of(last)}};
  for (const Measure& measure : measures) {
    const Rounds rounds = rounds_of(arm, measure, subject);
    if (!rounds.empty()) figures["samples"][measure.name] = samples_of(rounds);
  }
  if (subject.is_program) return figures;
  // The two medians may come from different processes, but steady must not exceed peak.
  figures["steady_rss_bytes"] =
      std::min<double>(percentile(values("steady_rss"), 0.5), figures["peak_rss_bytes"]);
  if (last.idle_bytes) figures["idle_rss_bytes"] = growth(last, *last.idle_bytes);
  figures["warm_up_seconds"] = percentile(warm_ups, 0.5);
  figures["loaded_rss_bytes"] = last.loaded.bytes;
  figures["huge_page_bytes"] = last.huge_page_bytes;
  return figures;
}

json ratios_of(const Measured& arm, const Measured& base, const Subject& subject) {
  json ratios;
  for (const Measure& measure : measures) {
    const Rounds above = rounds_of(arm, measure, subject);
    const Rounds below = rounds_of(base, measure, subject);
    if (above.empty() || below.empty()) continue;
    const Ratio ratio = paired_ratio(above, below, subject.error_rate);
    ratios[measure.name] = {{"ratio", ratio.value},
                            {"low", ratio.low},
                            {"high", ratio.high},
                            {"conclusion", ratio.conclusion()}};
  }
  return ratios;
}

}  // namespace memplan::cli
