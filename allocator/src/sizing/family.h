#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "replay/schedule.h"
#include "sizing/arrangement.h"
#include "sizing/region.h"
#include "sizing/size_functions.h"

namespace memplan::detail {

/// A longer trace takes too much memory to keep for a dozen shapes, so shapes of about one size
/// share its plan, and only its peak is learned.
inline constexpr std::size_t max_events_of_sample = 16'384;

/// What the traced shapes of one family, its samples, tell of the others. Immutable.
class Family {
 public:
  using Samples = std::vector<std::shared_ptr<const Schedule>>;

  /// The events of the likeliest sample, with the sizes that another shape gives them.
  struct Forecast {
    std::shared_ptr<const Schedule> sample;
    std::shared_ptr<Arrangements> arrangements;
    std::vector<std::uint64_t> sizes;  ///< By allocation.
    /// Set if the run may loop for longer than the sample: the arena that it may then need.
    std::optional<std::uint64_t> looping_bytes;
  };

  /// Takes at least one sample. Arrangements carry over from `earlier`, which may be null.
  Family(Samples samples, const Family* earlier);

  const Samples& samples() const { return samples_; }

  /// Both are empty if the samples give no basis for the request.
  std::optional<Forecast> forecast(const RunShape& request) const;
  /// With outputs. It also needs more samples than any function can fit by chance.
  std::optional<std::uint64_t> peak_bytes(const RunShape& request) const;

 private:
  struct Sample {
    Point point;
    std::vector<double> logs;  // Of the point.
    double log_volume = 0;
    std::vector<SizeFunctions::Id> functions;  // By allocation. Empty if the trace is too long.
    std::size_t order = 0;  // An index into orders_, unless the trace is too long.
  };
  /// What the samples with equal events share.
  struct Order {
    std::size_t first_sample;
    Region region;
    std::shared_ptr<Arrangements> arrangements;
  };
  /// For runs that differ so much in length that a sample's events do not tell another's.
  struct Totals {
    SizeFunctions::Id peak_bytes;
    SizeFunctions::Id bound_bytes;
    SizeFunctions::Id steps;
  };
  enum class Side : std::uint8_t { any, smaller, larger };

  Sample place(Point point) const;
  static double distance(const Sample& one, const Sample& other);
  std::optional<Sample> locate(const RunShape& request) const;
  std::optional<std::size_t> nearest(const Sample& target, std::uint64_t unit_dims,
                                     Side side) const;
  std::optional<std::size_t> likeliest(const Sample& target, std::uint64_t unit_dims,
                                       Region::Values form_values) const;
  std::set<std::size_t> plausible(const Sample& target, std::uint64_t unit_dims,
                                  Region::Values form_values) const;
  std::size_t long_enough(std::size_t likely, std::uint64_t steps) const;
  std::uint64_t unit_dims_of(std::size_t sample) const {
    return samples_[sample]->plan.trace.shape.unit_dims;
  }
  std::vector<std::uint64_t> sizes_of(std::size_t sample,
                                      const std::vector<std::uint64_t>& values) const;

  // family_learning.cpp has these.
  void learn();
  void group_by_order(const Family* earlier);
  std::optional<std::size_t> find_order(const Schedule& wanted) const;

  Samples samples_;  // By size, so that the same samples always teach the same.
  Variables variables_;
  std::vector<Sample> learned_;  // As samples_.
  std::vector<Order> orders_;
  SizeFunctions functions_;
  std::optional<Totals> totals_;
};

}  // namespace memplan::detail
