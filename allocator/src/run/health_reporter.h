#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "observe/findings.h"
#include "observe/health.h"
#include "run/runtime.h"

namespace memplan::detail {

/// Says how one model fares: on request, in the process's report, and in one warning. Thread-safe.
class HealthReporter {
 public:
  /// All of them outlive it.
  HealthReporter(Runtime& runtime, const Options& options, const Account& account,
                 std::function<Stats()> read_stats);
  HealthReporter(const HealthReporter&) = delete;
  HealthReporter& operator=(const HealthReporter&) = delete;
  ~HealthReporter();

  Health& health() { return health_; }
  const Health& health() const { return health_; }
  const std::string& label() const { return label_; }

  void note_first_run();
  void note_finished(const RunShape& request, const RunReport& run);
  /// Where a summary or a scrape counts on it, this brings the report up to date at once.
  void post(bool with_findings);

  std::vector<Finding> findings() const;
  Explanation explain() const;

 private:
  std::vector<Diagnosis> diagnoses() const;
  void warn_if_lasting(const std::vector<Diagnosis>& all, std::uint64_t runs);

  Runtime& runtime_;
  const Options& options_;
  const Account& account_;
  const std::function<Stats()> read_stats_;
  const Log log_;
  Health health_;
  const bool posts_each_run_ =
      !exec_folder_of_process().empty() || !metrics_folder_of_process().empty();

  // Relaxed: each stands alone, and a stale one only delays a warning.
  std::atomic<std::uint64_t> before_first_run_{0};
  std::atomic<std::uint64_t> kernel_capacity_{KernelNeeds::full_cache};
  std::atomic<std::uint64_t> serious_since_{0};  // The number of a run, or 0.
  std::atomic<bool> has_warned_{false};
  std::string label_;
};

}  // namespace memplan::detail
