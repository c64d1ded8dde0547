#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "memplan/files.h"
#include "memplan/options.h"
#include "replay/schedule.h"

namespace memplan::detail {

/// Loads and saves one model's plans, so that nothing stored is lost: a plan that load() skipped
/// is written again by save(). Thread-safe.
class PlanFiles {
 public:
  struct Loaded {
    std::vector<std::shared_ptr<const Schedule>> schedules;
    std::vector<std::string> skipped;  ///< The reason for each.
    std::vector<RequestRecord> requests;
  };

  explicit PlanFiles(const Options& options) : max_plans_(options.max_plans), log_(options) {}

  /// Throws Error, and changes nothing, if the file is damaged or a plan is unsound.
  Loaded load(const std::filesystem::path& path, const Environment& here);
  void save(PlanFile content, const std::filesystem::path& path) const;

 private:
  const std::uint64_t max_plans_;
  const Log log_;

  mutable ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<const Plan>> skipped_;
};

}  // namespace memplan::detail
