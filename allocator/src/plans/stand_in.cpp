#include "plans/stand_in.h"

#include <algorithm>
#include <cmath>

#include "sizing/variables.h"

namespace memplan::detail {
namespace {

// Constant buffers stretch too, and quadratic ones not enough, so a plan goes only this far.
const double max_log_ratio = std::log(4.0);

// Other strides or unit sizes change which operators copy, which counts for more than a doubling.
constexpr double distance_of_other_strides = 1;
constexpr double distance_of_other_threads = 0.2;
constexpr double distance_without_inputs = 1000;

// Sizes do not follow the element count exactly: padding and strides round them.
constexpr double headroom = 1 + 1.0 / 128;

// Dimensions that changed alike, such as those of tokens and their mask, count once.
double change_in_dims(Dims request, Dims traced) {
  boost::container::small_vector<double, 8> changes;
  double sum = 0;
  for (std::size_t dim = 0; dim < request.size() && sum <= max_log_ratio; ++dim) {
    const double change = log_of(request[dim]) - log_of(traced[dim]);
    if (std::ranges::count(changes, change) == 0) sum += std::abs(changes.emplace_back(change));
  }
  return sum;
}

}  // namespace

std::optional<double> distance_between(const RunShape& request, const RunShape& traced) {
  const double traced_volume = std::log1p(static_cast<double>(traced.digest.elements));
  // Without inputs, on either side, any plan is worth a try, and the largest first.
  if (request.digest.structure == 0 || traced.digest.structure == 0) {
    return distance_without_inputs - traced_volume;
  }
  const double growth = std::log1p(static_cast<double>(request.digest.elements)) - traced_volume;
  if (request.digest.structure != traced.digest.structure || growth > max_log_ratio) return {};
  if (request.has_dims() && traced.has_dims() &&
      (request.dims().size() != traced.dims().size() ||
       change_in_dims(request.dims(), traced.dims()) > max_log_ratio)) {
    return {};
  }
  return std::abs(growth) +
         (request.digest.unit_dims != traced.digest.unit_dims ? distance_of_other_strides : 0) +
         (request.threads != traced.threads ? distance_of_other_threads : 0);
}

Stretch stretch_for(const InputShape& request, const InputShape& traced) {
  if (traced.elements == request.elements || traced.elements == 0 || request.elements == 0 ||
      traced.sizes == request.sizes) {
    return {};
  }
  const double ratio = static_cast<double>(request.elements) / static_cast<double>(traced.elements);
  return {Scale(ratio * headroom), ratio};
}

}  // namespace memplan::detail
