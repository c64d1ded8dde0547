#include "observe/process_findings.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/range.h"
#include "base/units.h"

namespace memplan::detail {
namespace {

constexpr std::uint64_t min_growth_bytes = 16 << 20;
// It is said before the queue ends the stall.
constexpr double notable_stall_seconds = 2;
// A request seems stuck once it is this old, and this many times as old as any that has ended.
constexpr double min_stuck_seconds = 5;
constexpr double times_the_longest = 4;

std::string whole_seconds(double seconds) {
  return in_seconds(std::round(seconds));
}

}  // namespace

// A period ends only once something has been served in it, so a leak that has filled the limit
// stays.
void Growth::note(std::uint64_t bytes, std::uint64_t requests, Seconds now) {
  least_ = std::min(least_, bytes);
  if (!floors_.empty() && bytes < floors_.front()) floors_.clear();
  if (now < ends_at_ || std::exchange(requests_, requests) == requests) return;
  ends_at_ = now + period_;
  floors_.push_back(std::exchange(least_, UINT64_MAX));
  if (floors_.size() > periods + 1) floors_.pop_front();
}

std::uint64_t Growth::bytes() const {
  if (floors_.size() <= periods) return 0;
  const std::uint64_t all = less(floors_.back(), floors_.front());
  const auto is_flat = [&](auto before, auto after) { return after <= before + all / periods / 8; };
  const bool is_steady = std::ranges::adjacent_find(floors_, is_flat) == floors_.end();
  return is_steady && all >= min_growth_bytes ? all : 0;
}

std::string in_words(const RequestSummary& request) {
  std::string sizes;
  for (const std::uint64_t size : request.sizes)
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return printable(request.name) + (sizes.empty() ? "" : "(" + sizes + ")");
}

Finding advising_limit(Finding finding, std::uint64_t limit_bytes, double share) {
  const double bytes = static_cast<double>(limit_bytes) / (share > 0 ? share : 1);
  const std::string figure = std::to_string(std::llround(std::ceil(bytes / (1 << 20)))) + "M";
  finding.advice =
      (share > 0 ? "Give the container " : "Set memory_limit=") + figure + finding.advice;
  if (share == 0) finding.options["memory_limit"] = figure;
  return finding;
}

std::vector<Finding> findings_of_process(const Scene& scene, const Growth* growth) {
  std::vector<Finding> all;
  double longest = 0;
  for (const RequestSummary& one : scene.requests) longest = std::max(longest, one.seconds);
  const auto oldest = std::ranges::find_if(scene.present, [](const RequestSummary& one) {
    return one.state == "open" || one.state == "idle";
  });
  const bool is_stalled = scene.stalled_seconds >= notable_stall_seconds;
  if (oldest != scene.present.end() &&
      (is_stalled || (oldest->seconds - oldest->wait_seconds >=
                          std::max(min_stuck_seconds, times_the_longest * longest) &&
                      (longest > 0 || oldest->state == "idle")))) {
    all.push_back({"stuck_request", oldest->peak_bytes,
                   in_words(*oldest) + " has been open for " + whole_seconds(oldest->seconds) +
                       (oldest->state == "idle" ? ", and is doing nothing." : "."),
                   "Look for a request that never ends: a stream that nobody reads or closes, a "
                   "deadlock, or a call with no timeout. It keeps its memory until then."});
  }
  if (is_stalled) {
    all.push_back({"stalled", scene.held_bytes + scene.kept_bytes,
                   "Requests are waiting, " + std::to_string(scene.waiting) +
                       " in all, and nothing has moved for " +
                       whole_seconds(scene.stalled_seconds) + ". Open requests hold " +
                       in_mebibytes(scene.held_bytes) + ", and tensors outside requests " +
                       in_mebibytes(scene.kept_bytes) + ".",
                   "Look for what holds that memory."});
  }
  if (scene.excess_bytes > 0) {
    all.push_back({"over_limit", scene.excess_bytes,
                   "Memory passed memory_limit by " + in_mebibytes(scene.excess_bytes) + ".",
                   "Only tensors and NumPy arrays can be stopped. Do other large work, such as "
                   "decoding, inside memory.request(), with the sizes that it follows."});
  }
  if (growth != nullptr) {
    all.push_back({"leak", growth->bytes(),
                   "Memory outside requests has grown steadily, by " +
                       in_mebibytes(growth->bytes()) + " in about " +
                       whole_seconds(growth->time().count()) +
                       " of serving. Of what is there now, large tensors are " +
                       in_mebibytes(scene.kept_bytes) + ".",
                   "If that goes on after warm-up, look for a list or a cache that keeps something "
                   "of each request."});
  }
  if (scene.spill_peak_bytes > 0) {
    all.push_back(advising_limit(
        {"spilled", scene.spill_peak_bytes,
         "Up to " + in_mebibytes(scene.spill_peak_bytes) + " of tensors were on the disk.",
         " to keep them in memory, if the time matters."},
        scene.limit_bytes + scene.spill_peak_bytes + scene.spill_peak_bytes / 4, scene.share));
  }
  return all;
}

}  // namespace memplan::detail
