#include "run/health_reporter.h"

#include <algorithm>
#include <bit>

#include "observe/account.h"
#include "room/kernel_cache.h"

namespace memplan::detail {
namespace {

// A model that shows nothing wrong is looked at this seldom, for what grows slowly.
constexpr std::uint64_t runs_between_routine_reviews = 256;
// With more, a report takes too long for a request's thread.
constexpr std::size_t max_models_posted_at_once = 16;

std::vector<Finding> findings_of(std::vector<Diagnosis> all) {
  std::vector<Finding> findings;
  findings.reserve(all.size());
  for (Diagnosis& diagnosis : all) findings.push_back(std::move(diagnosis.finding));
  return findings;
}

}  // namespace

HealthReporter::HealthReporter(Runtime& runtime, const Options& options, const Account& account,
                               std::function<Stats()> read_stats)
    : runtime_(runtime),
      options_(options),
      account_(account),
      read_stats_(std::move(read_stats)),
      log_(options),
      health_(options.max_trace_events),
      label_(runtime.models.reserve(name_in(options))) {}

HealthReporter::~HealthReporter() {
  runtime_.models.remove(label_);
}

void HealthReporter::note_first_run() {
  before_first_run_.store(resident_outside(runtime_.pool) + runtime_.pool.unwritten_bytes(),
                          std::memory_order_relaxed);
  if (!runtime_.models.before_first_run())
    runtime_.models.bytes_before_first_run = before_first_run_.load(std::memory_order_relaxed);
  kernel_capacity_.store(kernel_cache_in_force().value_or(KernelNeeds::full_cache),
                         std::memory_order_relaxed);
}

void HealthReporter::note_finished(const RunShape& request, const RunReport& run) {
  if (!run.completed) return post(false);
  const auto [runs, cause] = health_.add(request, run);
  const bool ends_window = runs % Health::runs_in_window == 0;
  if (ends_window) {
    const Pool::Usage usage = runtime_.pool.usage();
    health_.note_held(usage.used_bytes - usage.leased_bytes);
  }
  const bool is_routine = runs % runs_between_routine_reviews == 0;
  const bool is_suspect = cause || serious_since_.load(std::memory_order_relaxed) != 0;
  if (!has_warned_.load(std::memory_order_relaxed) &&
      (is_routine || (ends_window && is_suspect) || (cause && is_conclusive(*cause)))) {
    warn_if_lasting(diagnoses(), runs);
  }
  post(is_routine || std::has_single_bit(runs));
}

void HealthReporter::warn_if_lasting(const std::vector<Diagnosis>& all, std::uint64_t runs) {
  const auto serious =
      std::ranges::find_if(all, [](const Diagnosis& one) { return one.patience.has_value(); });
  std::uint64_t since = serious_since_.load(std::memory_order_relaxed);
  since = serious == all.end() ? 0 : since == 0 ? runs : since;
  serious_since_.store(since, std::memory_order_relaxed);
  if (since == 0 || runs < since + *serious->patience) return;
  if (!has_warned_.exchange(true, std::memory_order_relaxed)) {
    log_.warn(in_one_line(serious->finding));
    post(true);
  }
}

void HealthReporter::post(bool with_findings) {
  ModelRegistry& models = runtime_.models;
  if (!posts_each_run_) return;
  const bool is_posted = models.reports.post_stats(label_, read_stats_());
  if (!is_posted || (with_findings && models.size() <= max_models_posted_at_once)) models.post();
}

std::vector<Diagnosis> HealthReporter::diagnoses() const {
  Circumstances circumstances{runtime_.pool.usage(), runtime_.gate.shortfall(account_),
                              runtime_.gate.distributions(account_).peak_bytes.sum > 0};
  const std::uint64_t before = before_first_run_.load(std::memory_order_relaxed);
  if (before > 0 && health_.kernels().made > 0) {
    circumstances.kernels = runtime_.models.kernels();
    circumstances.kernel_capacity = kernel_capacity_.load(std::memory_order_relaxed);
    circumstances.growth_outside_pool = less(resident_outside(runtime_.pool), before);
  }
  return diagnose(options_, health_.summary(), circumstances);
}

std::vector<Finding> HealthReporter::findings() const {
  return findings_of(diagnoses());
}

Explanation HealthReporter::explain() const {
  const std::uint64_t before = before_first_run_.load(std::memory_order_relaxed);
  return {name_in(options_),
          account_of(runtime_.pool, before > 0 ? std::optional(before) : std::nullopt), findings(),
          runtime_.models.kernels().wanted};
}

}  // namespace memplan::detail
