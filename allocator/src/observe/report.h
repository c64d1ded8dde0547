#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "admission/scene.h"
#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "observe/model_status.h"
#include "room/service_folder.h"

namespace memplan::detail {

/// What a process tells of itself to `memplan status`, to `exec` and to other workers' scrapes.
struct Report {
  int pid = 0;
  std::string program;
  std::string exec_folder;     ///< It names the `memplan exec` that it runs under, if any.
  std::string metrics_folder;  ///< Processes with the same PROMETHEUS_MULTIPROC_DIR share a scrape.
  double posted_at = 0;        ///< By System::now(), which all processes share.
  std::uint64_t anonymous_bytes = 0;
  Scene scene;
  std::vector<Finding> findings;  ///< Those that are no one model's.
  std::vector<ModelStatus> models;
};

/// Of processes and of their models, the largest first. What several say is there once, and a
/// model's own names it.
std::vector<Finding> all_findings_of(const std::vector<Report>& reports);
/// In Prometheus's text format.
std::string format_metrics(const std::vector<Report>& reports);

std::string exec_folder_of_process();
std::string metrics_folder_of_process();

/// The reports of one user's processes: a file for each, in a folder that they meet in as the
/// workers of a service do. A file starts with a row of statistics for each model, which is cheap
/// to write after each run. The rest of the report follows. It is never mapped or kept
/// open, so nothing that happens to it can harm the process. Thread-safe.
class Reports {
 public:
  struct Found {
    std::vector<Report> live;
    std::vector<Report> ended;  ///< Only those of the exec that asks.
    std::vector<std::string> damaged;
  };

  explicit Reports(System& system) : system_(system) {}

  /// These throw Error if there can be no folder.
  void post(const Report& report);
  /// It removes the files of processes that have ended, unless another exec has yet to read them.
  Found collect(const std::string& exec_folder = {});

  /// A child of fork() counts from zero. False if post() must come first.
  bool post_stats(const std::string& label, const Stats& stats);
  /// A later model with this label goes on from its counts.
  void note_end(const std::string& label, const Stats& stats);
  void leave() noexcept;

 private:
  struct Counts {
    std::size_t row = 0;
    Stats latest;
    Stats before;  // What to add to its counters. They wrap, so this may take something away.
  };

  struct File {
    std::filesystem::path path;
    bool is_live = false;
  };

  void join();
  std::vector<File> files();
  bool write_row(const std::string& label, const Stats& stats, bool has_ended);
  void start_again_in_child();

  System& system_;
  // The mutex guards these. fork(), a model's end and a run that posts all wait for it, so no
  // report is read under it.
  std::unique_ptr<ServiceFolder> folder_;
  std::optional<std::size_t> slot_;
  std::filesystem::path path_;
  std::map<std::string, Counts> counts_;
  bool has_left_ = false;
  ForkSafeMutex mutex_{this, [this] { start_again_in_child(); }};
};

}  // namespace memplan::detail
