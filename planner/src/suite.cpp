#include "memplan/suite.h"

#include <algorithm>

#include "memplan/error.h"
#include "memplan/verify.h"
#include "registry.h"
#include "strategies/built_in.h"

namespace memplan {
namespace {

using Clock = std::chrono::steady_clock;
using Status = StrategyReport::Status;

// A unit of work takes about 2 ns.
struct Allowance {
  std::uint64_t base;
  std::uint64_t per_buffer;
};

constexpr Allowance heuristic_work{300'000'000, 600};
constexpr Allowance short_search_work{10'000'000, 120};
constexpr Allowance long_search_work{100'000'000, 20};
// Where it can take in the whole problem, the search gains from a second or two.
constexpr Allowance thorough_search_work{1'000'000'000, 0};
constexpr std::size_t max_buffers_for_thorough_search = 1000;
// Past this, the reserves would more than double the default suite's time, and seldom win.
constexpr std::size_t max_buffers_for_reserves = 50'000;

std::vector<NamedStrategy> select_strategies(const std::string& name) {
  std::vector<NamedStrategy> all = all_strategies();
  if (name == "suite") return all;
  std::string known = "suite";
  for (const NamedStrategy& entry : all) {
    if (entry.name == name) return {entry};
    known.append(", ").append(entry.name);
  }
  throw Error("there is no strategy '" + name + "'; choose from " + known);
}

std::optional<Clock::time_point> deadline_of(const PlanOptions& options) {
  if (!options.time_limit) return std::nullopt;
  if (!(options.time_limit->count() >= 0)) throw Error("the time limit must be 0 seconds or more");
  // A longer limit would overflow the clock.
  const std::chrono::duration<double> century = std::chrono::years(100);
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::min(*options.time_limit, century));
}

// Runs strategies one after another, and keeps the best verified plan.
class Contest {
 public:
  Contest(std::span<const Buffer> buffers, const PlanOptions& options,
          std::span<const NamedStrategy> entrants)
      : options_(options) {
    for (const NamedStrategy& entry : entrants)
      result_.reports.push_back({std::string(entry.name)});
    problem_.deadline = deadline_of(options);
    problem_.buffers = buffers;
    problem_.bound = result_.bound = lower_bound_of(buffers);
    problem_.capacity = options.capacity;
    problem_.stop = options.stop;
    problem_.report_peak = [this](std::uint64_t peak) { report_peak(peak); };
  }

  // A strategy may enter twice, and then has one report.
  void enter(const NamedStrategy& entry, std::optional<Allowance> allowance) {
    StrategyReport& report = *std::ranges::find(result_.reports, entry.name, &StrategyReport::name);
    if (is_over()) return;
    problem_.work_limit.reset();
    if (allowance) {
      problem_.work_limit = allowance->base + allowance->per_buffer * problem_.buffers.size();
    }
    const Clock::time_point start = Clock::now();
    try {
      Solution solution = entry.strategy->solve(problem_);
      report.status = solution.offsets ? Status::planned : Status::gave_up;
      if (solution.offsets) report.peak = offer(std::move(*solution.offsets));
      if (solution.proven_bound > result_.bound)
        claims_.emplace_back(&report, solution.proven_bound);
      weigh_claims();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      report.status = Status::rejected;
      report.error = error.what();
    }
    report.seconds += std::chrono::duration<double>(Clock::now() - start).count();
  }

  PlanResult finish() {
    if (!has_plan_) {
      Solution swept = plan_linear_scan(problem_);
      offer(swept.offsets ? std::move(*swept.offsets) : *plan_naive(problem_).offsets);
    }
    weigh_claims();
    result_.proven_bound = problem_.bound;
    result_.proven_optimal = result_.proven_bound == result_.peak;
    return std::move(result_);
  }

 private:
  bool is_over() const {
    if (options_.stop.stop_requested()) return true;
    if (!has_plan_) return false;
    if (problem_.deadline && Clock::now() >= *problem_.deadline) return true;
    if (options_.run_all) return false;
    if (!options_.capacity) return result_.peak <= problem_.bound;
    return result_.peak <= *options_.capacity || problem_.bound > *options_.capacity;
  }

  std::uint64_t offer(Offsets offsets) {
    if (has_plan_ && offsets == result_.offsets) return result_.peak;
    const std::uint64_t peak = verify_offsets(problem_.buffers, offsets);
    if (!has_plan_ || peak < result_.peak) {
      has_plan_ = true;
      result_.peak = peak;
      result_.offsets = std::move(offsets);
      problem_.best = result_.offsets;
      report_peak(peak);
    }
    return peak;
  }

  // A verified plan refutes any proof that none can be as small.
  void weigh_claims() {
    problem_.bound = result_.bound;
    for (const auto& [report, bound] : claims_) {
      if (!has_plan_ || bound <= result_.peak) continue;
      report->status = Status::rejected;
      report->error = "it claims that no plan is below " + std::to_string(bound) +
                      " bytes, but one has a peak of " + std::to_string(result_.peak);
    }
    for (const auto& [report, bound] : claims_) {
      if (report->status != Status::rejected) problem_.bound = std::max(problem_.bound, bound);
    }
  }

  void report_peak(std::uint64_t peak) {
    if (peak >= reported_peak_) return;
    reported_peak_ = peak;
    if (options_.on_progress) options_.on_progress(peak);
  }

  const PlanOptions& options_;
  Problem problem_;
  PlanResult result_;
  std::vector<std::pair<StrategyReport*, std::uint64_t>> claims_;  // Of bounds.
  bool has_plan_ = false;
  std::uint64_t reported_peak_ = UINT64_MAX;
};

}  // namespace

PlanResult plan_buffers(std::span<const Buffer> buffers, const PlanOptions& options) {
  const std::vector<NamedStrategy> strategies = select_strategies(options.strategy);
  const bool default_effort = !options.capacity && !options.time_limit;
  const auto by_default = [&](Allowance allowance) {
    return default_effort ? std::optional(allowance) : std::nullopt;
  };
  Contest contest(buffers, options, strategies);
  if (strategies.size() == 1) {
    // A heuristic that is chosen by name runs to its end.
    const bool search = strategies.front().role >= Role::improver;
    contest.enter(strategies.front(), search ? by_default(long_search_work) : std::nullopt);
    PlanResult result = contest.finish();
    if (const StrategyReport& report = result.reports.front(); report.status == Status::rejected) {
      throw Error("strategy '" + report.name + "' failed: " + report.error);
    }
    return result;
  }

  const auto enter_all = [&](Role role, std::optional<Allowance> allowance) {
    for (const NamedStrategy& entry : strategies) {
      if (entry.role == role) contest.enter(entry, allowance);
    }
  };
  enter_all(Role::opening, by_default(heuristic_work));
  enter_all(Role::search, short_search_work);
  enter_all(Role::regular, by_default(heuristic_work));
  const bool is_small = buffers.size() <= max_buffers_for_thorough_search;
  if (options.run_all || buffers.size() <= max_buffers_for_reserves) {
    enter_all(Role::reserve, by_default(heuristic_work));
  }
  enter_all(Role::search, default_effort && is_small ? thorough_search_work : long_search_work);
  if (!default_effort || !is_small || options.run_all) {
    enter_all(Role::improver, by_default(long_search_work));
  }
  if (!default_effort) enter_all(Role::search, std::nullopt);
  return contest.finish();
}

}  // namespace memplan
