#include "size/survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <iostream>

#include "base/range.h"
#include "units.h"

namespace memplan::cli {
namespace {

using Dim = InputSpec::Dim;

// A request is small up to either of these. The search for the largest such stops one step later.
constexpr double max_small_bytes = 32 << 20;
constexpr double max_small_seconds = 0.1;
// No step of that search has more than about this many times the elements of the one before.
constexpr double max_step_growth = 2;
// The JIT profiles the first run and optimises the second, so their times say nothing.
constexpr int slow_first_runs = 2;

// The search starts this far below the ranges, in case even their low ends are large.
constexpr double scale_below_ranges = 1.0 / 256;
// A dimension needs a few values, or nothing is learned of it.
constexpr std::int64_t min_largest_value = 4;

// Memory has levelled off once a round adds less than this. A kernel takes some 50 KB.
constexpr int requests_in_round = 24;
constexpr std::uint64_t level_growth_bytes = 1 << 20;
constexpr std::chrono::seconds max_time_to_level{20};

// The first thread also fills the shared caches, so only further ones show what each adds.
constexpr int added_threads = 2;

// A "share" is a place along all the ranges at once. It is 0 at their low ends and 1 at their high
// ends, and values grow by equal factors in between. From -1 to 0 it lies below the ranges.
// This is the factor by which a dimension grows while the share grows by 1.
double factor_across(Dim dim, double share) {
  return share < 0
             ? 1 / scale_below_ranges
             : static_cast<double>(dim.high) / std::max<double>(static_cast<double>(dim.low), 1);
}

std::int64_t value_at(Dim dim, double share) {
  if (dim.low == dim.high || share == 0) return dim.low;
  const double low = std::max<double>(static_cast<double>(dim.low), 1);
  return std::llround(low * std::pow(factor_across(dim, share), share));
}

// The values that small requests take, up to some share.
Dim small_part_of(Dim dim, double share) {
  if (dim.low == dim.high) return dim;
  const std::int64_t high = std::max(value_at(dim, share), std::min(dim.high, min_largest_value));
  const bool has_room = high == dim.high || high >= 2 * dim.low;
  return {has_room ? dim.low : high / 2, high};
}

bool is_within_ranges(const std::vector<InputSpec>& specs, const Request& request) {
  const auto holds = [](const InputSpec& spec, const Shape& shape) {
    return std::ranges::equal(spec.dims, shape, [](Dim dim, std::int64_t size) {
      return dim.low <= size && size <= dim.high;
    });
  };
  return request.is_number() || std::ranges::equal(specs, request.get<std::vector<Shape>>(), holds);
}

double step_from(const std::vector<InputSpec>& specs, double share) {
  double steepest = 1;
  for (const InputSpec& spec : specs) {
    double log_growth = 0;
    for (const Dim dim : spec.dims) {
      if (dim.low != dim.high) log_growth += std::log(factor_across(dim, share));
    }
    steepest = std::max(steepest, log_growth);
  }
  return std::min(share + std::log(max_step_growth) / steepest, share < 0 ? 0.0 : 1.0);
}

std::uint64_t growth(std::uint64_t before, std::uint64_t after) {
  return detail::less(after, before);
}

}  // namespace

Survey::Survey(const Job& job, const Variables& options, bool measures_forks)
    : job_(job), requests_(job), worker_(job, options) {
  progress_.start_stage("loading " + job.model);
  check_resident_is_known();
  threads_ = worker_.ask({{"do", "describe"}, {"pairs", 0}, {"bytes", 0}})["threads"];
  const std::uint64_t before_loading = read_resident(folder_of(worker_.id())).anonymous_bytes;
  worker_.ask({{"do", "load"}});
  worker_.ask({{"do", "enable"}, {"afresh", true}});
  const Resident loaded = resident();
  if (measures_forks) {
    footprint_.shared_by_forks = growth(bytes_that_a_fork_copies(), loaded.anonymous_bytes);
  }
  if (has_ranges()) small_share_ = find_largest_small_share();
  // The search's shapes may be far from those that are served, so nothing is learned from them.
  worker_.ask({{"do", "enable"}, {"afresh", true}});
  const Resident one_thread = serve_until_level("learning sizes", 1);
  const Resident more_threads = serve_until_level("adding threads", 1 + added_threads);

  footprint_.mapped_files = more_threads.bytes - more_threads.anonymous_bytes;
  const std::uint64_t with_model = loaded.anonymous_bytes + footprint_.mapped_files;
  const std::uint64_t loading = growth(before_loading, loaded.anonymous_bytes);
  // An eager model's file imports what it likes, so only its tensors tell what its weights take.
  footprint_.weights =
      job.function.empty()
          ? loading
          : std::min(with_model, worker_.ask({{"do", "weigh"}})["bytes"].get<std::uint64_t>());
  footprint_.imports = growth(footprint_.weights, loading);
  footprint_.libraries = with_model - footprint_.weights;
  footprint_.each_thread =
      growth(one_thread.anonymous_bytes, more_threads.anonymous_bytes) / added_threads;
  footprint_.kernel_caches =
      growth(loaded.anonymous_bytes + footprint_.each_thread, one_thread.anonymous_bytes);
  progress_.erase();
  std::cerr << worker_.take_printed();
}

// Only Python writes to what it has loaded, as it counts references and collects garbage.
std::uint64_t Survey::bytes_that_a_fork_copies() {
  if (job_.function.empty()) return 0;
  const pid_t child = worker_.ask({{"do", "fork"}})["pid"];
  const std::uint64_t copied = read_figure(folder_of(child) / "smaps_rollup", "Private_Dirty:")
                                   .value_or(read_resident(folder_of(child)).anonymous_bytes);
  kill(child, SIGKILL);
  return copied;
}

Request Survey::largest_small_request(double share) const {
  return requests_.with([&](Dim dim) { return small_part_of(dim, share).high; });
}

// Returns its time. A model may refuse a request that lies below the ranges, which is no error.
std::optional<double> Survey::serve_one(const Request& request, int thread) {
  try {
    const Served served = worker_.serve(std::vector(1, request), {thread});
    worker_.ask({{"do", "stats"}});  // It waits for the plan, so the next request builds on that.
    return std::min(served.wall_seconds,
                    served.cpu_seconds);  // A busy machine stretches the first.
  } catch (const RequestFailed&) {
    if (is_within_ranges(requests_.specs(), request)) throw;
    return {};
  }
}

double Survey::find_largest_small_share() {
  progress_.start_stage("finding which requests are small");
  int runs = 0;
  for (double share = -1;; share = step_from(requests_.specs(), share)) {
    const Request request = largest_small_request(share);
    worker_.make_values_for(request);
    const std::optional<double> seconds = serve_one(request, 1);
    if (!seconds) continue;
    const bool is_slow = ++runs > slow_first_runs && *seconds > max_small_seconds;
    // These requests only grow, so the pool's peak is the latest one's.
    const double bytes = worker_.ask({{"do", "stats"}})["stats"]["pool_peak_bytes"];
    if (share == 1 || is_slow || bytes > max_small_bytes) return share;
  }
}

// Without the inputs' values, which count towards each request.
Resident Survey::resident() {
  worker_.make_values_for(requests_.with([](Dim) { return 0; }));
  worker_.ask({{"do", "trim"}});
  return read_resident(folder_of(worker_.id()));
}

// The threads take turns, so that each has caches and a heap of its own, as in a service.
Resident Survey::serve_until_level(const std::string& purpose, int threads) {
  progress_.start_stage(purpose);
  const auto deadline = std::chrono::steady_clock::now() + max_time_to_level;
  const std::size_t count = has_ranges() ? requests_in_round
                                         : (slow_first_runs + 1) * (added_threads + 1) *
                                               std::max<std::size_t>(job_.input_files.size(), 1);
  const RangeMap small_part = [&](Dim dim) { return small_part_of(dim, small_share_); };
  for (Resident before = resident();;) {
    worker_.make_values_for(largest_small_request(small_share_));
    for (std::size_t done = 0; done < count; ++done, ++served_) {
      serve_one(requests_.at(served_, small_part), 1 + static_cast<int>(served_ % threads));
    }
    const Resident after = resident();
    progress_.update(purpose + ": " + std::to_string(served_) + " requests, " +
                     bytes_as_text(static_cast<double>(after.bytes)) + " resident");
    if (growth(before.anonymous_bytes, after.anonymous_bytes) < level_growth_bytes) return after;
    if (std::chrono::steady_clock::now() > deadline) {
      footprint_.has_levelled_off = false;
      return after;
    }
    before = after;
  }
}

Survey::Need Survey::need_at(double share) {
  return need_of(requests_.with([&](Dim dim) { return value_at(dim, share); }));
}

Survey::Need Survey::need_of(const Request& request) {
  const nlohmann::json reply = worker_.ask({{"do", "predict"}, {"request", request}});
  if (reply["bytes"].is_null()) return {reply["inputs"]};
  return {reply["inputs"],
          reply["bytes"].get<std::uint64_t>() + reply["input_bytes"].get<std::uint64_t>()};
}

}  // namespace memplan::cli
