#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "replay/schedule.h"
#include "sizing/arrangement.h"
#include "sizing/region.h"
#include "sizing/size_model.h"

namespace memplan::detail {

/// Shapes that differ only in their dimensions, of which some were traced: the samples. For another
/// shape it picks the sample whose events that shape's run is likeliest to repeat, and gives them
/// the sizes of its size model. Immutable.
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

  /// Both are empty if the samples give no basis for the run.
  std::optional<Forecast> forecast(const RunShape& shape) const;
  /// With outputs. It also needs more samples than any function can fit by chance.
  std::optional<std::uint64_t> peak_bytes(const RunShape& shape) const;

 private:
  /// What the samples with equal events share.
  struct Order {
    std::size_t first_sample;
    Region region;
    std::shared_ptr<Arrangements> arrangements;
  };
  enum class Side : std::uint8_t { any, smaller, larger };

  void group_by_order(const Family* earlier);
  std::optional<std::size_t> find_order(const Schedule& wanted) const;
  bool is_fitted(std::size_t sample) const { return !model_.ids[sample].empty(); }
  std::optional<Position> locate(const RunShape& shape) const;
  std::optional<std::size_t> nearest(const Position& target, std::uint64_t unit_dims,
                                     Side side) const;
  std::optional<std::size_t> likeliest(const Position& target, std::uint64_t unit_dims,
                                       Region::Values form_values) const;
  std::set<std::size_t> plausible(const Position& target, std::uint64_t unit_dims,
                                  Region::Values form_values) const;
  std::size_t long_enough(std::size_t likely, std::uint64_t steps) const;
  std::uint64_t unit_dims_of(std::size_t sample) const {
    return samples_[sample]->plan.trace.shape.unit_dims;
  }
  std::vector<std::uint64_t> sizes_of(std::size_t sample,
                                      const std::vector<std::uint64_t>& values) const;

  Samples samples_;  // By size, so that the same samples always teach the same.
  Variables variables_;
  std::vector<Position> positions_;  // By sample.
  SizeModel model_;
  std::vector<Order> orders_;
  std::vector<std::size_t> order_of_;  // By sample, for those that are fitted.
};

}  // namespace memplan::detail
