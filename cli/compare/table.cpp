#include "compare/table.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "text_table.h"
#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

std::string milliseconds(double seconds) {
  return fixed(seconds * 1000, seconds < 0.01 ? 3 : 1);
}

std::string with_interval(const json& ratio) {
  return fixed(ratio["ratio"], 2) + " (" + fixed(ratio["low"], 2) + "-" + fixed(ratio["high"], 2) +
         ")";
}

std::string ratio_of(const json& arm, const char* measure) {
  if (!arm.contains("against_default")) return "1";
  const json& ratio = arm["against_default"][measure];
  return ratio["conclusion"].get<std::string>() + " " + with_interval(ratio);
}

void print_model_tables(const json& results, std::ostream& out) {
  out << ": workers " << results["workers"] << ", intra-op threads " << results["threads"] << ", "
      << results["rounds"] << " rounds of " << results["requests_per_round"]
      << " requests, processes an arm " << results["processes"]
      << ".\nRatios are to default, with 95% intervals.\n\n";
  std::vector<Row> speed = {{"arm", "p50 ms", "p99 ms", "latency", "requests/s", "throughput"}};
  std::vector<Row> memory = {
      {"arm", "faults/request", "peak RSS", "steady RSS", "idle RSS", "warm-up s", "outputs"}};
  for (const json& arm : results["arms"]) {
    if (arm["status"] != "ok") {
      speed.push_back({arm["name"], arm["status"]});
      continue;
    }
    speed.push_back({arm["name"], milliseconds(arm["p50_seconds"]),
                     milliseconds(arm["p99_seconds"]), ratio_of(arm, "latency"),
                     fixed(arm["requests_per_second"], 1), ratio_of(arm, "throughput")});
    memory.push_back({arm["name"], fixed(arm["faults_per_request"], 1),
                      megabytes(arm["peak_rss_bytes"]), megabytes(arm["steady_rss_bytes"]),
                      arm.contains("idle_rss_bytes") ? megabytes(arm["idle_rss_bytes"]) : "-",
                      fixed(arm["warm_up_seconds"], 2), arm["outputs"]});
  }
  print_rows(speed, out);
  print_rows(memory, out);
  out << "RSS is the memory that serving needs above the loaded model.\n";
}

void print_program_table(const json& results, std::ostream& out) {
  out << ": " << results["rounds"]
      << " runs in each arm.\nRatios are to default, with 95% intervals.\n\n";
  std::vector<Row> rows = {{"arm", "seconds", "time", "CPU s", "faults", "peak RSS", "outputs"}};
  for (const json& arm : results["arms"]) {
    if (arm["status"] != "ok") {
      rows.push_back({arm["name"], arm["status"]});
      continue;
    }
    rows.push_back({arm["name"], fixed(arm["p50_seconds"], 2), ratio_of(arm, "latency"),
                    fixed(arm["cpu_seconds_per_request"], 2), fixed(arm["faults_per_request"], 0),
                    megabytes(arm["peak_rss_bytes"]), arm["outputs"]});
  }
  print_rows(rows, out);
  out << "Peak RSS is of all the program's processes together.\n";
}

void print_memplan(const json& arm, std::ostream& out) {
  const json& memplan = arm["memplan"];
  const json& stats = memplan["stats"];
  out << arm["name"].get<std::string>() << ": " << percent(memplan["planned_share"])
      << " of bytes planned, arena " << megabytes(stats["arena_bytes"]) << " against a bound of "
      << megabytes(stats["bound_bytes"]) << ", pool " << megabytes(stats["pool_bytes"]);
  if (memplan.contains("outside_c10_bytes")) {
    out << ", outside c10 " << megabytes(memplan["outside_c10_bytes"]);
  }
  out << '\n';
  if (stats["waits"] == 0 && stats["limit_bytes"] == 0) return;
  out << arm["name"].get<std::string>() << ": ";
  if (stats["limit_bytes"] > 0) out << "memory_limit " << megabytes(stats["limit_bytes"]) << ", ";
  out << percent(memplan["waited_share"]) << " of requests waited. Latency includes the wait, "
      << milliseconds(memplan["wait_seconds_per_request"]) << " ms a request\n";
}

}  // namespace

std::string describe_outcome(const json& requirement) {
  const std::string outcome = requirement["outcome"];
  const std::string start = requirement["text"].get<std::string>() + " was ";
  if (!requirement.contains("ratio")) return start + outcome;
  return start + outcome + ": " + with_interval(requirement) + " of the " +
         requirement["against"].get<std::string>() + "'s" +
         (outcome == "inconclusive" ? ", and the interval is too wide to tell" : "");
}

void print_comparison(const json& results, std::ostream& out) {
  out << detail::printable(results["model"]);
  (results["is_program"] ? print_program_table : print_model_tables)(results, out);
  for (const json& arm : results["arms"]) {
    if (arm.contains("memplan")) print_memplan(arm, out);
    if (arm.contains("problem")) {
      out << arm["name"].get<std::string>() << ": " << arm["problem"].get<std::string>() << '\n';
    }
  }
  for (const json& note : results["notes"]) out << detail::printable(note) << '\n';
  out << '\n' << results["verdict"].get<std::string>() << '\n';
  for (const json& requirement : results["requirements"])
    out << describe_outcome(requirement) << '\n';
}

}  // namespace memplan::cli
