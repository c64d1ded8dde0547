#include "compare/results.h"

#include <algorithm>
#include <filesystem>

#include "compare/statistics.h"
#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

// Growth outside the pool from which oneDNN's cache is worth a mention.
constexpr double notable_bytes = 32e6;

template <class Read>
Rounds by_round(const Measured& arm, Read read) {
  Rounds values;
  for (const Replies& process : arm.processes) {
    std::ranges::transform(process.rounds, std::back_inserter(values.emplace_back()), read);
  }
  return values;
}

Rounds latencies(const Measured& arm) {
  return by_round(arm, [](const json& round) { return geometric_mean(round["seconds"]); });
}

Rounds throughputs(const Measured& arm) {
  return by_round(arm, [](const json& round) {
    return static_cast<double>(round["seconds"].size()) / round["wall_seconds"].get<double>();
  });
}

json ratios(const Measured& arm, const Measured& base) {
  const auto describe = [](Ratio ratio) {
    return json{{"ratio", ratio.value},
                {"low", ratio.low},
                {"high", ratio.high},
                {"verdict", ratio.verdict()}};
  };
  return {{"latency", describe(paired_ratio(latencies(arm), latencies(base)))},
          {"throughput", describe(paired_ratio(throughputs(arm), throughputs(base)))}};
}

double growth(const Replies& process, const json& round, const char* field) {
  const char* const baseline = std::string_view(field) == "peak" ? "now" : field;
  return round["rss"][field].get<double>() - process.loaded["rss"][baseline].get<double>();
}

json memplan_results(const Replies& process) {
  const json& stats = process.stats_after_rounds;
  const auto in_rounds = [&](const char* field) {
    return stats[field].get<double>() - process.stats_before_rounds[field].get<double>();
  };
  const double outside =
      growth(process, process.rounds.back(), "anonymous") - stats["pool_bytes"].get<double>();
  return {
      {"planned_share", planned_share(in_rounds("planned_bytes"), in_rounds("unplanned_bytes"))},
      {"borrowed_share", in_rounds("borrowed_bytes") / std::max(in_rounds("planned_bytes"), 1.0)},
      {"outside_c10_bytes", std::max(outside, 0.0)},
      {"waited_share", in_rounds("waits") / std::max(in_rounds("runs"), 1.0)},
      {"wait_seconds_per_request", in_rounds("wait_seconds") / std::max(in_rounds("runs"), 1.0)},
      {"stats", stats}};
}

bool repeats_itself(const Measured& arm) {
  return arm.checks[0]["hashes"] == arm.checks[1]["hashes"];
}

// Static Runtime rewrites the graph, so memplan on top of it is held to Static Runtime's outputs.
const Measured& reference_for(const Measured& arm, const std::vector<Measured>& arms) {
  const auto plain = std::ranges::find_if(arms, [&](const Measured& other) {
    return other.status == "ok" && other.arm.use_static_runtime && !other.arm.use_memplan;
  });
  return arm.arm.use_static_runtime && arm.arm.use_memplan && plain != arms.end() ? *plain
                                                                                  : arms[0];
}

std::string outputs_of(const Measured& arm, const Measured& base) {
  if (arm.checks[0]["hashes"] == base.checks[0]["hashes"] &&
      arm.checks[1]["hashes"] == base.checks[1]["hashes"]) {
    return "identical";
  }
  if (!repeats_itself(base)) return "not comparable";
  return arm.arm.use_static_runtime != base.arm.use_static_runtime ? "other kernels" : "different";
}

json figures_of(const Measured& arm) {
  std::vector<double> seconds, round_latencies, resident, peaks, warm_ups;
  double wall_seconds = 0;
  double faults = 0;
  for (const Replies& process : arm.processes) {
    for (const json& round : process.rounds) {
      for (const double each : round["seconds"]) seconds.push_back(each);
      round_latencies.push_back(geometric_mean(round["seconds"]));
      resident.push_back(growth(process, round, "now"));
      wall_seconds += round["wall_seconds"].get<double>();
      faults += round["faults"].get<double>();
    }
    peaks.push_back(growth(process, process.rounds.back(), "peak"));
    warm_ups.push_back(process.warm_up["wall_seconds"]);
  }
  const auto requests = static_cast<double>(seconds.size());
  return {{"p50_seconds", percentile(seconds, 0.5)},
          {"p99_seconds", percentile(seconds, 0.99)},
          {"requests_per_second", requests / wall_seconds},
          {"faults_per_request", faults / requests},
          {"peak_rss_bytes", percentile(peaks, 0.5)},
          {"steady_rss_bytes", percentile(resident, 0.5)},
          {"warm_up_seconds", percentile(warm_ups, 0.5)},
          {"round_latency_seconds", round_latencies}};
}

json arm_results(const Measured& arm, const std::vector<Measured>& arms) {
  const Measured& base = arms[0];
  const Measured& memplan = arms[1];
  json result = {{"name", arm.arm.name}, {"status", arm.status}};
  if (arm.status != "ok") {
    result["problem"] = arm.problem;
    return result;
  }
  const Replies& last = arm.processes.back();
  const std::filesystem::path library = last.loaded["malloc"]["library"].get<std::string>();
  result.update(figures_of(arm));
  result["loaded_rss_bytes"] = last.loaded["rss"]["now"];
  result["malloc"] = library.filename().string();
  result["outputs"] = outputs_of(arm, reference_for(arm, arms));
  if (&arm != &base) result["against_default"] = ratios(arm, base);
  if (&arm != &memplan && memplan.status == "ok") result["memplan_against"] = ratios(memplan, arm);
  if (arm.arm.use_memplan) result["memplan"] = memplan_results(last);
  return result;
}

// With several workers, latency is mostly time spent waiting for a core, so throughput decides.
std::string standing(const json& other, bool by_throughput) {
  const json& ratio = other["memplan_against"][by_throughput ? "throughput" : "latency"];
  const std::string name =
      other["name"] == "default" ? "the default allocator" : other["name"].get<std::string>();
  if (ratio["verdict"] == "tie") return "ties with " + name;
  return "has " + fixed(std::abs(ratio["ratio"].get<double>() - 1) * 100, 0) + "% " +
         ratio["verdict"].get<std::string>() + (by_throughput ? " throughput" : " latency") +
         " than " + name;
}

std::string verdict_of(const json& arms, int workers) {
  if (arms[1]["status"] != "ok") return "memplan's arm failed, so there is no verdict.";
  if (arms[1]["outputs"] == "different") return "Do not switch memplan on: the outputs differ.";
  const bool by_throughput = workers > 1;
  std::string verdict = "memplan " + standing(arms[0], by_throughput);
  const json* best = nullptr;
  const auto speed = [&](const json& arm) {
    const json& against = arm["against_default"];
    return by_throughput ? against["throughput"]["ratio"].get<double>()
                         : -against["latency"]["ratio"].get<double>();
  };
  for (const json& arm : arms) {
    const bool is_peer = arm.contains("against_default") && !arm.contains("memplan") &&
                         arm["name"] != "default-again";
    if (is_peer && (best == nullptr || speed(arm) > speed(*best))) best = &arm;
  }
  if (best != nullptr) verdict += " and " + standing(*best, by_throughput) + ", the fastest peer";
  return verdict + "; its peak RSS grows by " + megabytes(arms[1]["peak_rss_bytes"]) +
         " against the default's " + megabytes(arms[0]["peak_rss_bytes"]) + ".";
}

json notes_of(const json& arms, const Measured& base, bool shapes_vary) {
  json notes = json::array();
  if (!repeats_itself(base)) {
    notes.push_back(
        "The model differs from itself on the same inputs: it is random or keeps state.");
  }
  if (base.processes.size() == 1) {
    notes.push_back(
        "Each arm ran in one process, and another may be faster or slower than the intervals say. "
        "--processes 5 shows by how much.");
  }
  if (shapes_vary && arms[1].contains("memplan") &&
      arms[1]["memplan"]["outside_c10_bytes"] > notable_bytes) {
    notes.push_back(
        "Memory outside c10 grows in every arm, and memplan cannot plan it. With varying shapes it "
        "is mostly oneDNN's cache: kernel_cache or ONEDNN_PRIMITIVE_CACHE_CAPACITY bounds it.");
  }
  return notes;
}

}  // namespace

json results_of(const Job& job, const std::vector<Measured>& arms, bool shapes_vary) {
  const Measured& base = arms[0];
  const Replies& first = base.processes[0];
  json results = json::array();
  for (const Measured& arm : arms) results.push_back(arm_results(arm, arms));
  return {{"format", "memplan-comparison"},
          {"version", 1},
          {"model", job.model},
          {"inputs", job.input_specs.empty() ? job.input_files : job.input_specs},
          {"optimize", job.optimize},
          {"workers", job.workers},
          {"threads", first.loaded["threads"]},
          {"libtorch", first.loaded["libtorch"]},
          {"warm_up_requests", first.warm_up["seconds"].size()},
          {"processes", base.processes.size()},
          {"rounds", results[0]["round_latency_seconds"].size()},
          {"requests_per_round", first.rounds[0]["seconds"].size()},
          {"verdict", verdict_of(results, job.workers)},
          {"notes", notes_of(results, base, shapes_vary)},
          {"arms", results}};
}

}  // namespace memplan::cli
