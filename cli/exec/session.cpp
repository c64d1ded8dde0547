#include "exec/session.h"

#include <algorithm>
#include <fstream>

#include "exec_report.h"
#include "installation.h"
#include "mallocs.h"
#include "observe/shared_stats_file.h"

namespace memplan::cli {
namespace {

static_assert(std::string_view(detail::exec_report_variable) == detail::exec_folder_variable);

// The findings shown are those of the last process that made at least its share of the runs.
void merge(std::map<std::string, ExecReport::Model>& sums,
           const std::vector<detail::ModelStatus>& parts) {
  for (const detail::ModelStatus& part : parts) {
    ExecReport::Model& sum = sums[part.label];
    sum.status.label = part.label;
    if (part.stats.runs * sum.processes.size() >= sum.status.stats.runs)
      sum.status.findings = part.findings;
    add_up(sum.status.stats, part.stats);
    sum.processes.insert(part.process);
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

void ExecSession::collect_ended() {
  merge(ended_, detail::SharedStatsFile::collect(folder_.path()).ended);
}

ExecReport ExecSession::report() {
  ExecReport report;
  std::ifstream events(folder_.path() + detail::exec_events_file);
  for (std::string line; std::getline(events, line);) {
    report.has_libtorch |= line[0] == detail::exec_attached;
    if (line[0] == detail::exec_refused) report.refusals.insert(line.substr(1));
    if (line[0] == detail::exec_found_request) report.found_requests.insert(line.substr(1));
  }
  const auto [live, ended] = detail::SharedStatsFile::collect(folder_.path());
  merge(ended_, ended);
  std::map<std::string, ExecReport::Model> all = ended_;
  merge(all, live);
  for (auto& [label, model] : all) report.models.push_back(std::move(model));
  std::ranges::stable_sort(report.models, std::greater(),
                           [](const ExecReport::Model& model) { return model.status.stats.runs; });
  return report;
}

}  // namespace memplan::cli
