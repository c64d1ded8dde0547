#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <string>

#include "health/bulletin.h"
#include "health/findings.h"
#include "health/health.h"
#include "run/runtime.h"

namespace memplan::detail {

/// Says how one model fares: on request, in its bulletins, and in one warning. Thread-safe.
class Checkup {
 public:
  /// All of them outlive it.
  Checkup(Runtime& runtime, const Options& options, const Gate::Member& member,
          std::function<Stats()> read_stats);
  Checkup(const Checkup&) = delete;
  Checkup& operator=(const Checkup&) = delete;
  ~Checkup();

  Health& health() { return health_; }
  const Health& health() const { return health_; }
  const std::string& label() const { return label_; }
  bool has_bulletins() const { return !bulletins_.empty(); }

  void note_first_run();
  void note_finished(const Request& request, const RunReport& run);
  /// Brings the bulletins up to date.
  void post(bool with_findings);
  void repost();

  std::vector<Finding> findings() const;
  Explanation explain() const;

 private:
  std::vector<Diagnosis> diagnoses() const;
  void warn_if_lasting(const std::vector<Diagnosis>& all, std::uint64_t runs);

  Runtime& runtime_;
  const Options& options_;
  const Gate::Member& member_;
  const std::function<Stats()> read_stats_;
  const Log log_;
  Health health_;
  std::list<Bulletin> bulletins_;

  // Relaxed: each stands alone, and a stale one only delays a warning.
  std::atomic<std::uint64_t> before_first_run_{0};
  std::atomic<std::uint64_t> kernel_capacity_{KernelNeeds::full_cache};
  std::atomic<std::uint64_t> serious_since_{0};  // The number of a run, or 0.
  std::atomic<bool> has_warned_{false};
  std::string label_;
};

}  // namespace memplan::detail
