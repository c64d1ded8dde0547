#include "size/survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/range.h"
#include "memplan/error.h"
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

// The first worker also fills the shared caches, so only further ones show what each adds.
constexpr int added_workers = 2;

// Between the ends of the part of a range that a share lies in.
double factor_across(Dim dim, double share) {
  return share < 0
             ? 1 / scale_below_ranges
             : static_cast<double>(dim.high) / std::max<double>(static_cast<double>(dim.low), 1);
}

// The share runs from 0 to 1 through a range, by equal factors. From -1 to 0 it lies below.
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

std::vector<Shape> shapes_of(const std::vector<InputSpec>& specs, auto value_of) {
  std::vector<Shape> shapes;
  for (const InputSpec& spec : specs) {
    std::ranges::transform(spec.dims, std::back_inserter(shapes.emplace_back()), value_of);
  }
  return shapes;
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

Survey::Survey(const Job& job, std::ostream& progress)
    : job_(job), progress_(progress), worker_(job) {
  for (const std::string& text : job.input_specs) specs_.push_back(parse_input_spec(text));
  progress_ << "memplan: loading " << job.model << '\n';
  check_resident_is_known();
  threads_ = worker_.receive()["threads"];
  const std::uint64_t before_loading = read_resident(folder_of(worker_.id())).anonymous_bytes;
  worker_.ask({{"do", "load"}});
  const Resident loaded = resident();
  if (has_ranges()) small_share_ = find_largest_small_share();
  const Resident one_worker = serve_until_level("learning sizes");
  for (int count = 0; count < added_workers; ++count) worker_.ask({{"do", "add_worker"}});
  const Resident more_workers = serve_until_level("adding workers");

  footprint_.libraries = before_loading + more_workers.bytes - more_workers.anonymous_bytes;
  footprint_.weights = growth(before_loading, loaded.anonymous_bytes);
  footprint_.each_worker =
      growth(one_worker.anonymous_bytes, more_workers.anonymous_bytes) / added_workers;
  footprint_.kernel_caches =
      growth(loaded.anonymous_bytes + footprint_.each_worker, one_worker.anonymous_bytes);
  progress_ << worker_.printed();
}

bool Survey::has_ranges() const {
  return std::ranges::any_of(specs_, &InputSpec::varies);
}

// A model may refuse what lies below the ranges, so the search goes on until one request works.
double Survey::find_largest_small_share() {
  progress_ << "memplan: finding which requests are small\n";
  int runs = 0;
  for (double share = -1;; share = step_from(specs_, share)) {
    const auto shapes = shapes_of(specs_, [&](Dim dim) { return small_part_of(dim, share).high; });
    const nlohmann::json cost = worker_.ask({{"do", "probe"}, {"request", shapes}});
    if (cost.contains("failure")) {
      if (share >= 0) throw Error(cost["failure"].get<std::string>());
      continue;
    }
    const bool is_slow = ++runs > slow_first_runs && cost["seconds"] > max_small_seconds;
    if (share == 1 || is_slow || cost["bytes"] > max_small_bytes) return share;
  }
}

nlohmann::json Survey::draw_small_request() {
  const std::uint64_t index = served_++;
  if (specs_.empty()) return index % job_.input_files.size();
  return draw_shapes(specs_, job_.seed, index,
                     [&](Dim dim) { return small_part_of(dim, small_share_); });
}

Resident Survey::resident() {
  worker_.ask({{"do", "measure"}});
  return read_resident(folder_of(worker_.id()));
}

Resident Survey::serve_until_level(const char* purpose) {
  const auto deadline = std::chrono::steady_clock::now() + max_time_to_level;
  const std::size_t count = has_ranges() ? requests_in_round
                                         : (slow_first_runs + 1) * (added_workers + 1) *
                                               std::max<std::size_t>(job_.input_files.size(), 1);
  for (Resident before = resident();;) {
    for (std::size_t done = 0; done < count; ++done) {
      const nlohmann::json request = draw_small_request();
      const nlohmann::json reply = worker_.ask({{"do", "serve"}, {"request", request}});
      if (reply.contains("failure") && reply["is_within_ranges"]) {
        throw Error(reply["failure"].get<std::string>());
      }
    }
    const Resident after = resident();
    progress_ << "memplan: " << purpose << ": " << served_ << " requests, "
              << megabytes(static_cast<double>(after.bytes)) << " resident\n";
    if (growth(before.anonymous_bytes, after.anonymous_bytes) < level_growth_bytes) return after;
    if (std::chrono::steady_clock::now() > deadline) {
      footprint_.has_levelled_off = false;
      return after;
    }
    before = after;
  }
}

Survey::Need Survey::need_at(double share) {
  return need_of(shapes_of(specs_, [&](Dim dim) { return value_at(dim, share); }));
}

Survey::Need Survey::need_of(const nlohmann::json& request) {
  const nlohmann::json reply = worker_.ask({{"do", "predict"}, {"request", request}});
  Need need{reply["inputs"]};
  if (!reply["bytes"].is_null()) need.bytes = reply["bytes"].get<std::uint64_t>();
  return need;
}

}  // namespace memplan::cli
