// Asks "does it fit under this target?" for well-chosen targets, with an effort that doubles each
// round. No single hard target can then use up the whole budget.

#include <algorithm>
#include <numeric>
#include <utility>

#include "search/pairwise_search.h"
#include "search/windows.h"
#include "strategies/built_in.h"

namespace memplan {
namespace {

constexpr std::uint64_t first_effort = 1 << 19;
constexpr std::uint64_t max_effort = std::uint64_t{1} << 60;
constexpr std::uint64_t min_core_effort_per_buffer = 64;
constexpr int failures_per_round = 2;

// The lowest peak is a multiple of this, as are all offsets of a plan that is pushed down.
Bytes granule_of(std::span<const Buffer> buffers) {
  std::uint64_t granule = 0;
  for (const Buffer& buffer : buffers) {
    granule = std::gcd(std::gcd(granule, buffer.size), buffer.pinned_offset.value_or(0));
    for (const Gap& gap : buffer.gaps) {
      granule = std::gcd(granule, std::gcd(gap.keep_begin, gap.keep_end));
    }
  }
  for (std::uint64_t before = 0; granule != before;) {
    before = granule;
    for (const Buffer& buffer : buffers) {
      if (granule % buffer.alignment != 0) granule = std::gcd(granule, buffer.alignment);
    }
  }
  return static_cast<Bytes>(std::max<std::uint64_t>(granule, 1));
}

class ExactSearch {
 public:
  ExactSearch(const Problem& problem, Offsets start)
      : problem_(problem),
        buffers_(problem.buffers),
        context_(problem),
        timeline_(buffers_),
        windows_(buffers_, timeline_, context_),
        granule_(granule_of(buffers_)),
        has_gaps_(std::ranges::any_of(buffers_, [](auto& b) { return !b.gaps.empty(); })),
        bound_(align_up(problem.bound, granule_)) {
    offer(std::move(start));
  }

  Solution run() {
    for (effort_ = first_effort; !is_over(); effort_ = std::min(2 * effort_, max_effort)) {
      // A tight target prunes the most, so the bound is often easier than a little above it.
      const Bytes goal = problem_.capacity ? *problem_.capacity / granule_ * granule_ : bound_;
      aim_at(goal);
      if (!is_over()) start_from_core(goal);
      if (!problem_.capacity) descend();
    }
    return {std::move(best_), static_cast<std::uint64_t>(bound_)};
  }

 private:
  bool is_over() {
    if (context_.budget.exhausted()) return true;
    if (!problem_.capacity) return peak_ <= bound_;
    return std::cmp_less_equal(peak_, *problem_.capacity) ||
           std::cmp_greater(bound_, *problem_.capacity);
  }

  void offer(Offsets offsets) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (timeline_.pieces_of(i).empty()) offsets[i] = buffers_[i].pinned_offset.value_or(0);
    }
    context_.budget.spend(15 * buffers_.size());
    const Bytes peak = peak_of(buffers_, offsets);
    if (peak >= peak_) return;
    best_ = std::move(offsets);
    peak_ = peak;
    problem_.report_peak(peak);
  }

  Verdict aim_at(Bytes target) {
    Offsets offsets = best_;
    Verdict verdict = windows_.repair(offsets, target, effort_);
    // Windows count gaps as held, so their failure then proves nothing.
    if (has_gaps_ && verdict != Verdict::fits) {
      verdict = search_pairwise(buffers_, timeline_, target, effort_, context_, offsets);
    }
    if (verdict == Verdict::fits) offer(std::move(offsets));
    if (verdict == Verdict::impossible) bound_ = target + granule_;
    return verdict;
  }

  // Bisects. A target that stays undecided is given up for this round only.
  void descend() {
    Bytes lowest = bound_;
    for (int failures = 0; failures < failures_per_round && !is_over();) {
      lowest = std::max(lowest, bound_);
      if (lowest >= peak_) return;
      const Bytes step = std::min(stride_, (peak_ - lowest + 1) / 2);
      const Bytes target = (peak_ - step) / granule_ * granule_;
      const Verdict verdict = aim_at(target);
      if (verdict == Verdict::fits) stride_ = 2 * step;
      if (verdict != Verdict::undecided) continue;
      lowest = target + granule_;
      stride_ = step - step / 3;
      ++failures;
    }
  }

  // Packs the buffers around the busiest section exactly, and the rest greedily around them.
  void start_from_core(Bytes target) {
    const std::vector<Bytes>& loads = timeline_.loads();
    const Index busiest = std::ranges::max_element(loads) - loads.begin();
    const Sections window = windows_.around({busiest, busiest + 1}, core_margin_);
    if (2 * (window.last - window.first) > timeline_.sections() || target < bound_) return;
    // On a large problem, the greedy passes would dwarf an early round.
    if (effort_ < min_core_effort_per_buffer * buffers_.size()) return;
    std::vector<Buffer> pinned;
    const Verdict verdict = windows_.pin_core(window, target, effort_, pinned);
    if (verdict == Verdict::impossible && !has_gaps_) bound_ = target + granule_;
    if (verdict != Verdict::fits) return;
    core_margin_ *= 2;
    // The core could run into a pin outside its window.
    if (std::ranges::any_of(buffers_, [](auto& b) { return b.pinned_offset.has_value(); })) return;
    for (const GreedyOrder order : {GreedyOrder::size, GreedyOrder::breadth}) {
      if (is_over()) return;
      if (auto plan = place_greedily(pinned, timeline_, order, GapChoice::first, context_.budget)) {
        offer(std::move(*plan));
      }
    }
  }

  const Problem& problem_;
  std::span<const Buffer> buffers_;
  SearchContext context_;
  Timeline timeline_;
  Windows windows_;
  Bytes granule_;
  bool has_gaps_;
  Bytes bound_;
  Bytes peak_ = unbounded;
  Offsets best_;
  std::uint64_t effort_ = first_effort;
  Bytes stride_ = unbounded;  // How far below the peak the next target of a descent lies.
  Index core_margin_ = 4;
};

}  // namespace

Solution plan_exact(const Problem& problem) {
  std::optional<Offsets> start = Offsets(problem.best.begin(), problem.best.end());
  if (start->empty()) start = plan_greedy(problem, GreedyOrder::size, GapChoice::first).offsets;
  if (!start) return {};
  return ExactSearch(problem, std::move(*start)).run();
}

}  // namespace memplan
