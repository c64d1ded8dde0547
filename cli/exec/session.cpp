#include "exec/session.h"

#include <algorithm>
#include <fstream>

#include "installation.h"
#include "mallocs.h"
#include "memplan/error.h"
#include "memplan/exec_report.h"

namespace memplan::cli {
namespace {

constexpr std::size_t max_reports_kept = 32;

void merge(std::map<std::string, ExecReport::Model>& sums,
           const std::vector<detail::Report>& reports) {
  for (const detail::Report& report : reports) {
    for (const detail::ModelStatus& part : report.models) {
      if (!part.was_used()) continue;
      ExecReport::Model& sum = sums[part.label];
      sum.status.label = part.label;
      add_up(sum.status.stats, part.stats);
      sum.processes.insert(part.process);
    }
  }
}

}  // namespace

void add_up(Stats& sum, const Stats& part) {
  detail::for_each_number([&](auto field, auto /*name*/, detail::StatKind kind, auto /*meaning*/) {
    sum.*field = kind == detail::StatKind::counter ? sum.*field + part.*field
                                                   : std::max(sum.*field, part.*field);
  });
}

Variables ExecSession::added_to(Variables variables) const {
  std::string& preloads =
      variables.try_emplace("LD_PRELOAD", inherited("LD_PRELOAD")).first->second;
  preloads = preloading(preload_library(), preloads);
  if (const auto package = python_package())
    variables[detail::exec_site_variable] = *package / "_site";
  variables[detail::exec_report_variable] = folder_.path();
  return variables;
}

std::vector<detail::Report> ExecSession::collect() try {
  auto [live, ended, damaged] = reports_.collect(folder_.path());
  merge(ended_, ended);
  latest_ended_.insert(latest_ended_.begin(), ended.begin(), ended.end());
  latest_ended_.resize(std::min(latest_ended_.size(), max_reports_kept));
  std::erase_if(live, [&](const auto& one) { return one.exec_folder != folder_.path(); });
  return live;
} catch (const Error&) {
  return {};  // The program must run, though there is nowhere for it to report.
}

const ExecReport& ExecSession::events() {
  std::ifstream file(folder_.path() + detail::exec_events_file);
  file.seekg(bytes_read_);
  for (std::string line; std::getline(file, line) && !file.eof(); bytes_read_ = file.tellg()) {
    events_.has_libtorch |= line[0] == detail::exec_attached;
    if (line[0] == detail::exec_refused) events_.refusals.insert(line.substr(1));
    if (line[0] == detail::exec_found_request) events_.found_requests.insert(line.substr(1));
  }
  return events_;
}

ExecReport ExecSession::report() {
  ExecReport report = events();
  std::vector<detail::Report> live = collect();
  std::map<std::string, ExecReport::Model> all = ended_;
  merge(all, live);
  live.insert(live.end(), latest_ended_.begin(), latest_ended_.end());
  report.findings = detail::all_findings_of(live);
  for (auto& [label, model] : all) report.models.push_back(std::move(model));
  std::ranges::stable_sort(report.models, std::greater(),
                           [](const ExecReport::Model& model) { return model.status.stats.runs; });
  return report;
}

}  // namespace memplan::cli
