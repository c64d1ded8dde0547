#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <thread>

#include "base/log.h"
#include "commands.h"
#include "memplan/error.h"
#include "observe/health_json.h"
#include "observe/process_findings.h"
#include "observe/report.h"
#include "report/page.h"
#include "text_table.h"
#include "units.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

using detail::printable;
using detail::Report;
using nlohmann::json;
using Service = std::vector<Report>;

constexpr std::size_t max_present_listed = 16;
constexpr std::size_t max_ended_listed = 4;
// A process posts twice a second.
constexpr double silence_of_stopped = 3;

struct StatusArguments {
  bool watches = false;
  bool as_json = false;
  bool as_metrics = false;
  std::string page;
};

// Processes that share a limit are one service. Any other is its own.
std::vector<Service> services_of(const std::vector<Report>& reports) {
  std::map<std::string, Service> by_name;
  for (const Report& report : reports) {
    const std::string& name = report.scene.service;
    by_name[name.empty() ? std::to_string(report.pid) : name].push_back(report);
  }
  std::vector<Service> services;
  services.reserve(by_name.size());
  for (auto& [name, service] : by_name) services.push_back(std::move(service));
  return services;
}

// A worker that has never served, such as a parent of workers, does not measure the service.
const detail::Scene& scene_of(const Service& service) {
  return std::ranges::max_element(service, {},
                                  [](const Report& one) {
                                    return std::pair(
                                        !one.scene.requests.empty() || !one.scene.present.empty(),
                                        one.posted_at);
                                  })
      ->scene;
}

std::string size_or_dash(std::uint64_t bytes) {
  return bytes > 0 ? bytes_as_text(bytes) : "-";
}

void print_requests(const std::string& title, const Service& service,
                    std::vector<RequestSummary> detail::Scene::* list, std::size_t most,
                    const auto& rank, std::ostream& out) {
  std::vector<std::pair<RequestSummary, int>> all;
  for (const Report& report : service) {
    for (const RequestSummary& request : report.scene.*list) all.emplace_back(request, report.pid);
  }
  if (all.empty()) return;
  std::ranges::stable_sort(all, std::greater(),
                           [&](const auto& one) { return rank(one.first, one.second); });
  std::vector<Row> rows = {{title, "pid", "state", "age", "waited", "estimate", "peak"}};
  for (const auto& [request, pid] : std::span(all).first(std::min(all.size(), most))) {
    rows.push_back({"  " + detail::in_words(request), std::to_string(pid), printable(request.state),
                    fixed(request.seconds, 2) + " s", fixed(request.wait_seconds, 2) + " s",
                    size_or_dash(request.estimate_bytes), size_or_dash(request.peak_bytes)});
  }
  print_rows(rows, out);
}

void print_service(const Service& service, std::ostream& out) {
  const detail::Scene& scene = scene_of(service);
  out << "== " << printable(service[0].program) << ", from process " << service[0].pid << '\n';
  if (scene.limit_bytes == 0) {
    out << "No memory_limit, so there is no record of requests.\n\n";
  } else {
    out << "memory_limit is " << bytes_as_text(scene.limit_bytes)
        << (scene.share > 0 ? ", " + fixed(100 * scene.share, 0) + "% of the container. " : ". ")
        << bytes_as_text(scene.counted_bytes) << " counts against it, and the room for requests is "
        << bytes_as_text(scene.room_bytes) << ".\n\n";
  }
  std::vector<Row> rows = {{"Process", "memory", "in requests", "other tensors", "spilled", "runs",
                            "waiting", "refusals"}};
  for (const Report& report : service) {
    Stats sum;
    for (const detail::ModelStatus& model : report.models) {
      sum.runs += model.stats.runs;
      sum.refusals += model.stats.refusals;
    }
    const double silence = detail::linux_system().now().count() - report.posted_at;
    const detail::Scene& own = report.scene;
    rows.push_back({"  " + std::to_string(report.pid) + " " + printable(report.program) +
                        (silence > silence_of_stopped ? ", " + fixed(silence, 0) + " s ago" : ""),
                    size_or_dash(report.anonymous_bytes), size_or_dash(own.held_bytes),
                    size_or_dash(own.kept_bytes), size_or_dash(own.spilled_bytes),
                    std::to_string(sum.runs), std::to_string(own.waiting),
                    std::to_string(sum.refusals)});
  }
  print_rows(rows, out);
  using detail::Scene;
  print_requests(
      "Open or waiting", service, &Scene::present, max_present_listed,
      [](auto& one, int /*pid*/) { return one.seconds; }, out);
  print_requests(
      "Largest", service, &Scene::requests, max_ended_listed,
      [](auto& one, int /*pid*/) { return std::max(one.peak_bytes, one.estimate_bytes); }, out);
  print_requests(
      "Latest", service, &Scene::requests, max_ended_listed,
      [&](auto& one, int pid) {
        const auto& of_its_process = std::ranges::find(service, pid, &Report::pid)->scene.requests;
        return static_cast<double>(one.number) -
               static_cast<double>(of_its_process.empty() ? 0 : of_its_process.back().number);
      },
      out);
  const std::vector<Finding> findings = detail::all_findings_of(service);
  for (const Finding& one : findings)
    out << printable(one.kind + ": " + one.cause) << "\n  " << printable(one.advice) << '\n';
  out << (findings.empty() ? "No findings.\n" : "");
}

json json_of(const Service& service) {
  const detail::Scene& scene = scene_of(service);
  json all = {{"limit_bytes", scene.limit_bytes}, {"counted_bytes", scene.counted_bytes},
              {"room_bytes", scene.room_bytes},   {"findings", detail::all_findings_of(service)},
              {"workers", json::array()},         {"present", json::array()},
              {"requests", json::array()}};
  for (const Report& report : service) {
    json models = json::object();
    for (const auto& model : report.models)
      models[model.label] = json::parse(model.stats.to_json());
    all["workers"].push_back({{"pid", report.pid},
                              {"program", report.program},
                              {"anonymous_bytes", report.anonymous_bytes},
                              {"held_bytes", report.scene.held_bytes},
                              {"kept_bytes", report.scene.kept_bytes},
                              {"spilled_bytes", report.scene.spilled_bytes},
                              {"models", models}});
    for (const RequestSummary& one : report.scene.present) all["present"].push_back(one);
    for (const RequestSummary& one : report.scene.requests) all["requests"].push_back(one);
  }
  return all;
}

void show(const StatusArguments& arguments) {
  detail::Reports reports(detail::linux_system());
  const auto [live, ended, damaged] = reports.collect();
  for (const std::string& file : damaged)
    std::cerr << "memplan: " << printable(file) << " is damaged, so its process is left out\n";
  if (live.empty() && !arguments.watches) {
    throw Error(
        "no process of this user is using memplan here. Run this in the service's "
        "container, as the service's user");
  }
  const std::vector<Service> services = services_of(live);
  json described = json::array();
  for (const Service& service : services) described.push_back(json_of(service));
  if (!arguments.page.empty() && !services.empty()) {
    const json& busiest = *std::ranges::max_element(
        described, {}, [](const json& one) { return one["requests"].size(); });
    write_whole_file(arguments.page, render_page("status", {}, nullptr, busiest));
  }
  if (arguments.as_metrics) {
    std::cout << detail::format_metrics(live);
  } else if (arguments.as_json) {
    std::cout << detail::text_of_json({{"services", described}}) << '\n';
  } else {
    if (arguments.watches && isatty(STDOUT_FILENO) != 0) std::cout << "\x1b[H\x1b[2J";
    for (const Service& service : services)
      print_service(service, std::cout << (&service == services.data() ? "" : "\n"));
  }
  std::cout.flush();
}

}  // namespace

void add_status_command(CLI::App& app) {
  auto* const command = app.add_subcommand("status", "Show what the services here are doing now");
  const auto arguments = std::make_shared<StatusArguments>();
  command->add_flag("--watch", arguments->watches, "Show it again each second");
  command->add_flag("--prometheus", arguments->as_metrics, "Print the metrics of all processes")
      ->excludes(command->add_flag("--json", arguments->as_json, "Print one line of JSON"));
  command->add_option("--report", arguments->page, "Also draw the requests on an HTML page")
      ->type_name("PAGE");
  command->callback([arguments] {
    for (show(*arguments); arguments->watches && std::cout; show(*arguments))
      std::this_thread::sleep_for(std::chrono::seconds(1));
  });
}

}  // namespace memplan::cli
