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

// The measure that decides the verdict is also given over the fastest peer's, if there is one.
void print_ratios(const json& results, std::ostream& out) {
  std::vector<Row> rows = {{"arm"}};
  std::vector<json::json_pointer> columns;
  const auto add_column = [&](const std::string& measure, const std::string& base,
                              const std::string& member) {
    rows[0].push_back((results["is_program"] ? "run time" : measure) + " over " + base);
    columns.emplace_back("/" + member + "/" + measure);
  };
  add_column("latency", "default", "against_default");
  if (!results["is_program"]) add_column("throughput", "default", "against_default");
  if (results.contains("fastest_peer")) {
    add_column(results["speed_measure"], results["fastest_peer"], "against_fastest_peer");
  }
  for (const json& arm : results["arms"]) {
    Row& row = rows.emplace_back(1, arm["name"].get<std::string>());
    if (arm["status"] != "ok") {
      row.push_back(arm["status"]);
      continue;
    }
    for (const json::json_pointer& column : columns) {
      row.push_back(arm.contains(column) ? arm[column]["conclusion"].get<std::string>() + " " +
                                               with_interval(arm[column])
                                         : "1");
    }
  }
  print_rows(rows, out);
}

void print_model_figures(const json& results, std::ostream& out) {
  std::vector<Row> speed = {
      {"arm", "p50 ms", "p99 ms", "requests/s", "faults/request", "warm-up s"}};
  std::vector<Row> memory = {{"arm", "peak RSS", "steady RSS", "idle RSS", "outputs"}};
  for (const json& arm : results["arms"]) {
    if (arm["status"] != "ok") continue;
    speed.push_back({arm["name"], milliseconds(arm["p50_seconds"]),
                     milliseconds(arm["p99_seconds"]), fixed(arm["requests_per_second"], 1),
                     fixed(arm["faults_per_request"], 1), fixed(arm["warm_up_seconds"], 2)});
    memory.push_back({arm["name"], bytes_as_text(arm["peak_rss_bytes"]),
                      bytes_as_text(arm["steady_rss_bytes"]),
                      arm.contains("idle_rss_bytes") ? bytes_as_text(arm["idle_rss_bytes"]) : "-",
                      arm["outputs"]});
  }
  print_rows(speed, out);
  print_rows(memory, out);
  out << "RSS is the memory that serving needs above the loaded model.\n";
}

void print_program_figures(const json& results, std::ostream& out) {
  std::vector<Row> rows = {{"arm", "seconds", "CPU s", "faults", "peak RSS", "outputs"}};
  for (const json& arm : results["arms"]) {
    if (arm["status"] != "ok") continue;
    rows.push_back({arm["name"], fixed(arm["p50_seconds"], 2),
                    fixed(arm["cpu_seconds_per_request"], 2), fixed(arm["faults_per_request"], 0),
                    bytes_as_text(arm["peak_rss_bytes"]), arm["outputs"]});
  }
  print_rows(rows, out);
  out << "Peak RSS is of all the program's processes together.\n";
}

void print_memplan(const json& arm, std::ostream& out) {
  const json& memplan = arm["memplan"];
  const json& stats = memplan["stats"];
  out << arm["name"].get<std::string>() << ": " << percent(memplan["planned_share"])
      << " of bytes planned, arena " << bytes_as_text(stats["arena_bytes"])
      << " against a bound of " << bytes_as_text(stats["bound_bytes"]) << ", pool "
      << bytes_as_text(stats["pool_bytes"]);
  if (memplan.contains("outside_c10_bytes")) {
    out << ", other growth " << bytes_as_text(memplan["outside_c10_bytes"]);
  }
  out << '\n';
  if (stats["waits"] == 0 && stats["limit_bytes"] == 0) return;
  out << arm["name"].get<std::string>() << ": ";
  if (stats["limit_bytes"] > 0)
    out << "memory_limit " << bytes_as_text(stats["limit_bytes"]) << ", ";
  out << percent(memplan["waited_share"]) << " of requests waited. Latency includes the wait, "
      << milliseconds(memplan["wait_seconds_per_request"]) << " ms a request\n";
}

}  // namespace

std::string with_interval(const json& ratio) {
  return fixed(ratio["ratio"], 2) + " (" + fixed(ratio["low"], 2) + "-" + fixed(ratio["high"], 2) +
         ")";
}

void print_comparison(const json& results, std::ostream& out) {
  out << detail::printable(results["model"]) << '\n'
      << results["method"].get<std::string>() << "\n\n";
  print_ratios(results, out);
  (results["is_program"] ? print_program_figures : print_model_figures)(results, out);
  for (const json& arm : results["arms"]) {
    if (arm.contains("memplan")) print_memplan(arm, out);
    if (arm.contains("problem")) {
      out << arm["name"].get<std::string>() << ": " << arm["problem"].get<std::string>() << '\n';
    }
  }
  for (const json& note : results["notes"]) out << detail::printable(note) << '\n';
  out << '\n' << results["verdict"].get<std::string>() << '\n';
  out << results["next_step"].get<std::string>() << '\n';
  if (!results["next_command"].get<std::string>().empty())
    out << "  " << detail::printable(results["next_command"]) << '\n';
  for (const json& requirement : results["requirements"]) {
    out << requirement["summary"].get<std::string>() << '\n';
  }
}

}  // namespace memplan::cli
