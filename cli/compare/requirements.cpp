#include "compare/requirements.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <cmath>

#include "base/options.h"
#include "compare/statistics.h"
#include "compare/table.h"
#include "memplan/error.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr std::uint64_t max_baseline_bytes = 256 << 20;
// A machine's speed can differ by this much between two runs. More is the model's own change.
constexpr double max_drift = 1.4;

// Null unless it ran.
const json* arm_named(const json& results, const std::string& name) {
  const json& arms = results.at("arms");
  const auto found = std::find_if(arms.begin(), arms.end(), [&](const json& arm) {
    return arm.at("name") == name && arm.at("status") == "ok";
  });
  return found != arms.end() ? &*found : nullptr;
}

// Some stored results of version 1 have no "samples", and give latency only by round.
std::optional<Sample> sample_of(const json* arm, const Measure& measure) {
  if (arm == nullptr) return {};
  const std::string name(measure.name);
  Sample sample;
  if (name == "latency") {
    arm->at("round_latency_seconds").get_to(sample.values);
    sample.centre = geometric_mean(sample.values);
  } else if (const std::string field(measure.field); arm->contains(field)) {
    sample.centre = std::max(arm->at(field).get<double>(), measure.floor);
  } else {
    return {};
  }
  if (arm->contains("samples")) arm->at("samples").at(name).get_to(sample.values);
  return sample;
}

std::optional<Ratio> ratio_to_earlier(const json& results, const json& baseline,
                                      const std::string& arm, const Measure& measure) {
  const auto now = sample_of(arm_named(results, arm), measure);
  const auto earlier = sample_of(arm_named(baseline, arm), measure);
  if (!now || !earlier) return {};
  return unpaired_ratio(*now, *earlier, results["error_rate"]);
}

std::optional<Ratio> ratio_for(const Requirement& requirement, const json& results,
                               const json& baseline) {
  const Measure& measure = *requirement.measure;
  if (baseline.is_null()) {
    const json* const arm = arm_named(results, requirement.arm);
    const json::json_pointer path("/against_default/" + std::string(measure.name));
    if (arm == nullptr || !arm->contains(path)) return {};
    return Ratio{(*arm)[path]["ratio"], (*arm)[path]["low"], (*arm)[path]["high"]};
  }
  std::optional<Ratio> ratio = ratio_to_earlier(results, baseline, requirement.arm, measure);
  const std::optional<Ratio> of_default = ratio_to_earlier(results, baseline, "default", measure);
  if (!ratio || !of_default || !measure.is_time) return ratio;
  // The default arm's own change since the baseline may be the machine's, so the interval allows
  // for it.
  const double drift = std::clamp(of_default->value, 1 / max_drift, max_drift);
  (drift > 1 ? ratio->low : ratio->high) /= drift;
  return ratio;
}

}  // namespace

Requirement::Requirement(const std::string& its_text) : text(boost::trim_copy(its_text)) {
  const std::size_t sign = text.find_first_of("<>");
  if (sign == std::string::npos) {
    throw Error("--require '" + text + "' must look like 'peak_rss<=0.9'. Quote it, as a shell " +
                "takes < and > for itself");
  }
  std::string name = text.substr(0, sign);
  if (const std::size_t colon = name.rfind(':'); colon != std::string::npos) {
    arm = boost::trim_copy(name.substr(0, colon));
    name.erase(0, colon + 1);
  }
  name = boost::replace_all_copy(boost::to_lower_copy(boost::trim_copy(name)), "-", "_");
  measure = std::ranges::find(measures, name, &Measure::name);
  if (measure == measures.end()) {
    std::string known;
    for (const Measure& each : measures) known.append(known.empty() ? "" : ", ").append(each.name);
    throw Error("--require '" + text + "': the measures are " + known);
  }
  is_upper = text[sign] == '<';
  const std::string source = "the ratio in --require '" + text + "'";
  bound = detail::parse_number(source, text.substr(sign + (text[sign + 1] == '=' ? 2 : 1)));
  if (!(bound > 0 && std::isfinite(bound))) throw Error(source + " must be above 0");
}

json read_baseline(const std::string& path, const std::vector<Requirement>& requirements) {
  const std::string text = read_whole_file(path, max_baseline_bytes);
  try {
    json baseline = json::parse(text);
    if (baseline.at("format") != "memplan-comparison") throw Error("its format is another");
    if (baseline.at("version").get<int>() > 2) throw Error("it is from a newer memplan");
    for (const Requirement& requirement : requirements) {
      sample_of(arm_named(baseline, "default"), *requirement.measure);
      if (sample_of(arm_named(baseline, requirement.arm), *requirement.measure)) continue;
      throw Error("it has no " + std::string(requirement.measure->name) + " for " +
                  requirement.arm);
    }
    return baseline;
  } catch (const std::exception& error) {
    throw Error("--baseline " + path + " must be what compare --json wrote: " + error.what());
  }
}

json judge(const std::vector<Requirement>& requirements, const json& results,
           const json& baseline) {
  json outcomes = json::array();
  for (const Requirement& requirement : requirements) {
    const std::string against = baseline.is_null() ? "default" : "baseline";
    json& judged = outcomes.emplace_back(json{{"text", requirement.text}, {"against", against}});
    std::string outcome = "not measured";
    std::string figures;
    if (const std::optional<Ratio> ratio = ratio_for(requirement, results, baseline)) {
      const bool is_below = ratio->high <= requirement.bound;
      const bool is_above = ratio->low >= requirement.bound;
      const bool is_met = requirement.is_upper ? is_below : is_above;
      outcome = is_met ? "met" : is_below || is_above ? "missed" : "inconclusive";
      judged.update({{"ratio", ratio->value}, {"low", ratio->low}, {"high", ratio->high}});
      figures = ": " + with_interval(judged) + " of the " + against + "'s";
      if (outcome == "inconclusive") figures += ", and the interval is too wide to tell";
    }
    judged["outcome"] = outcome;
    judged["summary"] = requirement.text + " was " + outcome.append(figures);
  }
  return outcomes;
}

}  // namespace memplan::cli
