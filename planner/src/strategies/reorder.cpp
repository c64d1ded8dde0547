// Squeaky-wheel optimisation (Joslin and Clements, 1999) over the order of a greedy placement:
// whatever ends above the target moves forward. Only a core of buffers is placed in each pass,
// those that are large and live at busy times. The rest are placed after it now and then, and any
// of them that ends too high joins the core.

#include <algorithm>
#include <cmath>

#include "order.h"
#include "search/packing.h"
#include "strategies/built_in.h"

namespace memplan {
namespace {

// The core starts with the buffers of at least these shares of the bound, and of its load.
constexpr double core_size_share = 1.0 / 2000;
constexpr double core_load_share = 0.8;

// A priority is the logarithm of a buffer's size, plus these times those of its lifetime and of
// how tight its busiest time is. A promotion adds up to 1.
constexpr double lifetime_weight = 0.5;
constexpr double tightness_weight = 1;
constexpr double least_slack_share = 0.002;

// The target lies this far from the bound towards the best peak.
constexpr double target_share = 0.5;
// The core gets this many times the work of placing all, before it is completed short of the
// target.
constexpr std::uint64_t core_work_share = 2;

// It gives up after this many passes without a better plan, for each buffer of the core.
constexpr std::uint64_t patience_for_each_buffer = 16;

class Reordering {
 public:
  explicit Reordering(const Problem& problem)
      : problem_(problem),
        buffers_(problem.buffers),
        context_(problem),
        timeline_(buffers_),
        by_size_(order_by(buffers_.size(),
                          [&](Index i) { return -static_cast<Bytes>(buffers_[i].size); })),
        goal_(static_cast<Bytes>(
            std::min<std::uint64_t>(problem.capacity.value_or(problem.bound), unbounded))) {
    if (!problem.best.empty()) peak_ = peak_of(buffers_, problem.best);
    const auto bound = static_cast<double>(std::max<std::uint64_t>(problem.bound, 1));
    for (std::size_t i = 0; const Index busiest : timeline_.busiest_sections()) {
      const Buffer& buffer = buffers_[i++];
      const double size = static_cast<double>(buffer.size) / bound;
      const double load = busiest < timeline_.sections() ? timeline_.loads()[busiest] / bound : 0;
      priorities_.push_back(std::log2(size + 1 / bound) +
                            lifetime_weight * std::log2(buffer.upper - buffer.lower + 1.0) -
                            tightness_weight * std::log2(1 + least_slack_share - load));
      is_in_core_.push_back(buffer.pinned_offset ||
                            (size >= core_size_share && load >= core_load_share));
    }
  }

  Solution run() {
    while ((!best_ || peak_ > goal_) && !context_.budget.exhausted() && complete(order_core())) {
    }
    return {std::move(best_)};
  }

 private:
  Bytes target() const {
    if (peak_ == unbounded) return unbounded;
    return goal_ + static_cast<Bytes>(target_share *
                                      static_cast<double>(std::max<Bytes>(peak_ - goal_, 0)));
  }

  bool ends_too_high(const Buffer& buffer, std::uint64_t offset) const {
    return !buffer.pinned_offset && static_cast<Bytes>(offset + buffer.size) > target();
  }

  // The best order that it finds.
  std::vector<Index> order_core() {
    std::vector<Index> members;
    std::vector<Buffer> core;
    for (const Index i : by_size_) {
      if (!is_in_core_[i]) continue;
      members.push_back(i);
      core.push_back(buffers_[i]);
    }
    const Timeline timeline(core);
    std::vector<Index> order = order_by(core.size(), [](Index) { return 0; });
    std::vector<Index> best_order = order;
    Bytes least_peak = unbounded;
    const std::uint64_t enough = context_.budget.spent() + core_work_share * work_of_all_;
    do {
      std::ranges::stable_sort(order, std::greater(),
                               [&](Index k) { return priorities_[members[k]]; });
      context_.budget.spend(50 * core.size() + 100);
      const auto offsets = place_in_order(core, timeline, order, GapChoice::first, context_.budget);
      if (!offsets) break;
      is_stale_ = ++passes_in_vain_ > patience_for_each_buffer * (core.size() + 1);
      if (const Bytes peak = peak_of(core, *offsets); peak < least_peak) {
        least_peak = peak;
        best_order = order;
      }
      for (std::size_t k = 0; k < core.size(); ++k) {
        if (ends_too_high(core[k], (*offsets)[k])) priorities_[members[k]] += context_.uniform();
      }
    } while (least_peak > target() && !is_stale_ && !context_.budget.exhausted() &&
             (context_.budget.spent() < enough || (best_ && least_peak >= peak_)));
    for (Index& k : best_order) k = members[k];
    return best_order;
  }

  // False if another round would be of no use.
  bool complete(std::vector<Index> order) {
    std::ranges::copy_if(by_size_, std::back_inserter(order),
                         [&](Index i) { return !is_in_core_[i]; });
    const std::uint64_t before = context_.budget.spent();
    auto offsets = place_in_order(buffers_, timeline_, order, GapChoice::first, context_.budget);
    if (!offsets) return false;
    work_of_all_ = context_.budget.spent() - before;
    const Bytes peak = peak_of(buffers_, *offsets);
    if (!best_ || peak < own_peak_) {
      best_ = *offsets;
      own_peak_ = peak;
      passes_in_vain_ = 0;
    }
    if (peak < peak_) problem_.report_peak(peak_ = peak);
    bool has_changed = false;
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (!ends_too_high(buffers_[i], (*offsets)[i])) continue;
      if (is_in_core_[i]) priorities_[i] += context_.uniform();
      is_in_core_[i] = has_changed = true;
    }
    return has_changed && (!is_stale_ || passes_in_vain_ == 0);
  }

  const Problem& problem_;
  const std::span<const Buffer> buffers_;
  SearchContext context_;
  const Timeline timeline_;
  const std::vector<Index> by_size_;
  const Bytes goal_;
  std::vector<double> priorities_;
  std::vector<bool> is_in_core_;
  std::optional<Offsets> best_;
  Bytes own_peak_ = unbounded;  // Of best_.
  Bytes peak_ = unbounded;      // Of that, or of the plan that it was given.
  std::uint64_t work_of_all_ = 0;
  std::uint64_t passes_in_vain_ = 0;
  bool is_stale_ = false;
};

}  // namespace

Solution plan_by_reordering(const Problem& problem) {
  return Reordering(problem).run();
}

}  // namespace memplan
