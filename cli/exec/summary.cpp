#include "exec/summary.h"

#include "base/log.h"
#include "base/units.h"
#include "installation.h"
#include "observe/findings.h"
#include "units.h"

namespace memplan::cli {
namespace {

constexpr std::size_t max_models_listed = 20;
constexpr int progress_seconds = 10;

void print_model(const ExecReport::Model& model, std::ostream& out) {
  const Stats& stats = model.status.stats;
  const std::string start = "memplan: " + detail::printable(model.status.label) + ": ";
  out << start << stats.runs << " runs";
  if (model.processes.size() > 1) out << " in " << model.processes.size() << " processes";
  out << ", " << stats.runs_replayed << " replayed, ";
  if (stats.planned_bytes + stats.unplanned_bytes == 0) {
    out << "nothing to plan";
  } else {
    out << percent(planned_share(static_cast<double>(stats.planned_bytes),
                                 static_cast<double>(stats.unplanned_bytes)))
        << " of bytes planned (" << percent(stats.recent_planned_share) << " lately), arena "
        << bytes_as_text(stats.arena_bytes) << ", " << stats.deviations << " deviations";
  }
  if (stats.waits > 0 || stats.refusals > 0) {
    out << ", " << stats.waits << " waits of " << fixed(stats.wait_seconds, 2) << " s in all, "
        << stats.refusals << " refusals";
  }
  out << '\n';
}

}  // namespace

std::vector<std::string> obstacles_in(const ExecReport& report) {
  const std::string start =
      report.models.empty() ? "nothing was planned: " : "not all was planned: ";
  std::vector<std::string> obstacles;
  obstacles.reserve(report.refusals.size());
  for (const std::string& reason : report.refusals) obstacles.push_back(start + reason);
  if (!obstacles.empty() || !report.models.empty()) return obstacles;
  if (!report.has_libtorch) return {start + "the program used no shared LibTorch"};
  return {start + "the program made no TorchScript call" +
          (python_package() ? " and called no nn.Module. A direct call of forward is not seen, "
                              "and nor is a Python that runs with -I, -E or -S"
                            : ", and eager models need a memplan with its Python package")};
}

void SpillProgress::note(const std::vector<detail::Report>& reports, std::ostream& out) {
  const auto seconds = (std::chrono::steady_clock::now() - start_) / std::chrono::seconds(1);
  if (seconds < next_at_) return;
  next_at_ = seconds + progress_seconds;
  std::uint64_t bytes = 0;
  std::uint64_t tensors = 0;
  bool is_spilling = false;
  for (const detail::Report& report : reports) {
    bytes += report.scene.spilled_bytes;
    tensors += report.models.empty() ? 0 : report.models[0].stats.spilled_tensors;
    is_spilling |= std::ranges::count(report.scene.present, "spilling", &RequestSummary::state) > 0;
  }
  if (std::exchange(tensors_, tensors) >= tensors && !is_spilling) return;
  out << "memplan: at work for " << seconds << " s, with " << bytes_as_text(bytes)
      << " on the disk. " << tensors << " tensors have been spilled\n";
}

void print_summary(const ExecReport& report, std::ostream& out) {
  std::uint64_t other_runs = 0;
  for (std::size_t index = 0; index < report.models.size(); ++index) {
    if (index < max_models_listed) print_model(report.models[index], out);
    if (index >= max_models_listed) other_runs += report.models[index].status.stats.runs;
  }
  if (report.models.size() > max_models_listed) {
    out << "memplan: and " << report.models.size() - max_models_listed << " more models, with "
        << other_runs << " runs\n";
  }
  Stats all;
  for (const ExecReport::Model& model : report.models) add_up(all, model.status.stats);
  for (const Finding& finding : report.findings)
    out << "memplan: " << detail::printable(detail::in_one_line(finding)) << '\n';
  if (all.service_peak_bytes > 0) {
    out << "memplan: the service, with " << all.service_workers << " workers, held up to "
        << detail::in_mebibytes(all.service_peak_bytes) << " under its memory_limit of "
        << detail::in_mebibytes(all.limit_bytes) << '\n';
  }
  for (const std::string& obstacle : obstacles_in(report)) out << "memplan: " << obstacle << '\n';
}

}  // namespace memplan::cli
