#include "observe/report.h"

#include <fcntl.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>
#include <utility>

#include "base/folders.h"
#include "base/log.h"
#include "memplan/error.h"
#include "memplan/exec_report.h"
#include "observe/findings.h"
#include "observe/report_bytes.h"

namespace memplan::detail {

namespace {

struct Row {
  std::array<char, 184> label;  // Its start, in case the rest does not have the model yet.
  std::uint64_t has_ended;
  std::array<double, 40> numbers;
};

namespace fs = std::filesystem;

constexpr std::size_t max_rows = 320;
constexpr std::size_t rows_bytes = max_rows * sizeof(Row);
constexpr std::uintmax_t max_file_bytes = 4 << 20;
// A read that meets a write gets a part of each.
constexpr int max_reads = 3;
constexpr std::chrono::milliseconds time_between_reads{2};

// With O_CREAT, the file then ends there.
bool write_at(const fs::path& path, int flags, std::size_t offset, std::string_view bytes) {
  const int file = open(path.c_str(), flags | O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (file < 0) return false;
  const auto start = static_cast<off_t>(offset);
  const bool is_written = pwrite(file, bytes.data(), bytes.size(), start) == std::ssize(bytes) &&
                          (flags == 0 || ftruncate(file, start + std::ssize(bytes)) == 0);
  close(file);
  return is_written;
}

std::optional<Report> read_report(const fs::path& path, int reads) try {
  if (!fs::is_regular_file(path) || fs::file_size(path) > max_file_bytes) return {};
  std::vector<Row> rows(max_rows);
  std::ifstream file(path);
  file.read(reinterpret_cast<char*>(rows.data()), rows_bytes);
  Report report = report_from(std::string(std::istreambuf_iterator(file), {}));
  for (Row& row : rows) {
    const std::string label(row.label.data(), strnlen(row.label.data(), row.label.size()));
    if (label.empty()) continue;
    auto model = std::ranges::find_if(report.models, [&](const ModelStatus& one) {
      return one.label.substr(0, row.label.size() - 1) == label;
    });
    if (model == report.models.end()) model = report.models.insert(model, {label});
    model->has_ended = row.has_ended != 0;
    std::size_t index = 0;
    for_each_number([&]<class Type>(Type Stats::* field, auto...) {
      const double number = row.numbers.at(index++);
      model->stats.*field = number >= 0 && number < 0x1p63 ? static_cast<Type>(number) : 0;
    });
  }
  for (ModelStatus& model : report.models) model.process = report.pid;
  return report;
} catch (const std::exception&) {
  if (reads == 1) return {};
  std::this_thread::sleep_for(time_between_reads);
  return read_report(path, reads - 1);
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string exec_folder_of_process() {
  return variable(exec_report_variable);
}

std::string metrics_folder_of_process() {
  return variable("PROMETHEUS_MULTIPROC_DIR");
}

// Of several figures for the limit, one that is not known yet counts, and otherwise the largest.
std::vector<Finding> all_findings_of(const std::vector<Report>& reports) {
  std::map<std::pair<std::string, std::string>, Finding> by_subject;
  const auto add = [&](const std::string& label, Finding finding) {
    const auto weight = [](const Finding& one) {
      return std::pair(one.advice.starts_with(need_is_unknown), one.bytes);
    };
    const bool is_shared = finding.kind == "memory_limit" || finding.kind == "exhausted" ||
                           finding.kind == "outside_requests" || label.empty();
    if (!is_shared) finding.cause = printable(label) + ": " + finding.cause;
    const auto [kept, is_new] =
        by_subject.try_emplace({is_shared ? "" : label, finding.kind}, finding);
    if (weight(finding) > weight(kept->second)) kept->second = finding;
  };
  std::set<std::string> used;
  for (const Report& report : reports) {
    for (const ModelStatus& model : report.models) {
      if (model.was_used()) used.insert(model.label);
    }
  }
  for (const Report& report : reports) {
    for (const Finding& finding : report.findings) add("", finding);
    for (const ModelStatus& model : report.models) {
      for (const Finding& finding : model.findings) {
        // A parent of workers never serves, and nor does the model that exec keeps for the limit.
        // A first request may still be open.
        const bool is_expected = used.contains(model.label) || !report.exec_folder.empty() ||
                                 !report.scene.present.empty();
        if (finding.kind != "no_runs" || !is_expected) add(model.label, finding);
      }
    }
  }
  // No size is enough for memory that keeps growing.
  if (by_subject.contains({"", "leak"})) by_subject.erase({"", "memory_limit"});
  std::vector<Finding> all;
  all.reserve(by_subject.size());
  for (auto& [subject, finding] : by_subject) all.push_back(std::move(finding));
  std::ranges::stable_sort(all, std::greater(), &Finding::bytes);
  return all;
}

void Reports::join() {
  if (slot_ && folder_->is_current()) return;
  if (!folder_)
    folder_ = std::make_unique<ServiceFolder>("reports-", "", system_.shared_places(), 1);
  slot_ = folder_->join();
  path_ = folder_->path() / ("report-" + std::to_string(*slot_) + "-" + std::to_string(getpid()) +
                             "-" + std::to_string(std::llround(system_.now().count() * 1e6)));
}

void Reports::start_again_in_child() {
  slot_.reset();
  path_.clear();
  for (auto& entry : counts_) {
    Counts& counts = entry.second;
    for_each_number([&](auto field, auto...) { counts.before.*field = 0 - counts.latest.*field; });
  }
}

void Reports::leave() noexcept {
  const std::lock_guard guard(mutex_);
  has_left_ = true;
  if (folder_) folder_->leave();
}

bool Reports::write_row(const std::string& label, const Stats& stats, bool has_ended) {
  if (has_left_ || (!counts_.contains(label) && counts_.size() == max_rows)) return true;
  Counts& counts = counts_.try_emplace(label, counts_.size()).first->second;
  // Threads may come in another order than they read the statistics.
  const bool is_newer =
      stats.runs >= counts.latest.runs && stats.refusals >= counts.latest.refusals;
  Row row{.has_ended = has_ended ? 1U : 0U};
  label.copy(row.label.data(), row.label.size() - 1);
  std::size_t index = 0;
  for_each_number([&](auto field, auto /*name*/, StatKind kind, auto /*meaning*/) {
    if (is_newer) counts.latest.*field = stats.*field;
    const auto before = kind == StatKind::counter ? counts.before.*field : 0;
    row.numbers.at(index++) = static_cast<double>(counts.latest.*field + before);
    if (has_ended) counts.before.*field += std::exchange(counts.latest.*field, 0);
  });
  return write_at(path_, 0, counts.row * sizeof row, {reinterpret_cast<char*>(&row), sizeof row});
}

bool Reports::post_stats(const std::string& label, const Stats& stats) {
  const std::lock_guard guard(mutex_);
  return write_row(label, stats, false);
}

void Reports::note_end(const std::string& label, const Stats& stats) {
  const std::lock_guard guard(mutex_);
  if (counts_.contains(label)) write_row(label, stats, true);
}

void Reports::post(const Report& report) {
  const std::string bytes = bytes_of(report);
  const std::lock_guard guard(mutex_);
  if (has_left_) return;
  join();
  if (!write_at(path_, O_CREAT, rows_bytes, bytes))
    throw Error(path_.string() + ": " + std::generic_category().message(errno));
  for (const ModelStatus& model : report.models) write_row(model.label, model.stats, false);
}

// A slot's file is its holder's only if no later one has been made for it.
std::vector<Reports::File> Reports::files() {
  const std::lock_guard guard(mutex_);
  join();
  std::map<std::size_t, std::map<long long, std::pair<int, fs::path>>> by_slot;
  for (const fs::path& path : entries_of(folder_->path())) {
    std::size_t slot = 0;
    int pid = 0;
    long long made_at = 0;
    if (std::sscanf(path.filename().c_str(), "report-%zu-%d-%lld", &slot, &pid, &made_at) == 3)
      by_slot[slot][made_at] = {pid, path};
  }
  std::vector<File> all;
  for (const auto& [slot, of_slot] : by_slot) {
    const int holder = slot == slot_ ? -1 : folder_->holder_of(slot).value_or(-1);
    for (const auto& [made_at, file] : of_slot) {
      const auto& [pid, path] = file;
      const bool is_holders = made_at == of_slot.rbegin()->first && (holder == pid || holder == 0);
      all.push_back({path, path == path_ || is_holders});
    }
  }
  return all;
}

Reports::Found Reports::collect(const std::string& exec_folder) {
  Found found;
  std::error_code ignored;
  for (const auto& [path, is_live] : files()) {
    const std::optional<Report> report = read_report(path, is_live ? max_reads : 1);
    if (is_live) {
      report ? found.live.push_back(*report) : found.damaged.push_back(path);
      continue;
    }
    const bool is_asked_for = report && !exec_folder.empty() && report->exec_folder == exec_folder;
    if (is_asked_for) found.ended.push_back(*report);
    if (is_asked_for || !report || !fs::exists(report->exec_folder, ignored))
      fs::remove(path, ignored);
  }
  return found;
}

}  // namespace memplan::detail
