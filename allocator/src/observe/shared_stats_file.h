#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "observe/model_status.h"

namespace memplan::detail {

/// Where `memplan exec` collects its summary, and where prometheus_client's workers share metrics.
inline constexpr const char* exec_folder_variable = "MEMPLAN_EXEC_REPORT";
inline constexpr const char* metrics_folder_variable = "PROMETHEUS_MULTIPROC_DIR";

/// One model's status in a mapped file, where other processes can read it however this one ends.
/// A child of fork() gets a file of its own, and counts from zero. Thread-safe.
class SharedStatsFile {
 public:
  struct Statuses {
    std::vector<ModelStatus> live;  ///< At most one for each label and process.
    std::vector<ModelStatus> ended;
  };

  SharedStatsFile(std::filesystem::path folder, std::string label, Log log);
  SharedStatsFile(const SharedStatsFile&) = delete;
  SharedStatsFile& operator=(const SharedStatsFile&) = delete;
  ~SharedStatsFile();

  /// `findings` may be null, for no change. Only the first in a process makes system calls.
  void post(const Stats& stats, const std::vector<Finding>* findings);
  bool is_in_use() const;

  /// Reads all the files in a folder, and removes those whose model or process has ended.
  static Statuses collect(const std::filesystem::path& folder);

 private:
  struct Page;

  Page* create_page() const;
  void start_again_in_child();

  const std::filesystem::path folder_;
  const std::string label_;
  const Log log_;

  Page* page_ = nullptr;
  bool has_tried_ = false;
  Stats latest_;     // Its numbers.
  Stats inherited_;  // What the parent had counted.
  std::string notes_;
  // Guards the five above.
  mutable ForkSafeMutex mutex_{this, [this] { start_again_in_child(); }};
};

}  // namespace memplan::detail
