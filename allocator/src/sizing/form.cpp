#include "sizing/form.h"

#include <bit>
#include <cmath>
#include <set>

namespace memplan::detail {
namespace {

// Attention over the patches of a square image.
constexpr int max_power = 4;
// Beyond the hops of audio models, which are the longest strides in use.
constexpr std::int64_t max_stride = 2048;
// Kernels and padding shift a length by a few strides, or by a few dozen elements.
constexpr std::int64_t max_offset_in_strides = 4;
constexpr std::int64_t max_small_offset = 32;
// With fewer, some stride and offset fit by chance.
constexpr std::size_t min_sightings_for_strides = 4;
// About a millisecond. A real form is found well within it, as the simplest factors come first.
constexpr int max_divisions = 100'000;

// What speaks against a factor. Strides are usually powers of two, and offsets small.
constexpr double cost_of_factor = 1;
constexpr double cost_of_power = 0.5;
constexpr double cost_of_rounding = 2;
constexpr double cost_of_odd_stride = 2;
constexpr double cost_of_offset_stride = 0.25;

double cost_of(const Factor& factor) {
  const auto stride = static_cast<std::uint64_t>(factor.stride);
  const std::int64_t whole_strides = std::abs(factor.offset) / factor.stride;
  return cost_of_factor + cost_of_power * (factor.power - 1) +
         (stride > 1 || factor.offset != 0 ? cost_of_rounding : 0) +
         (std::has_single_bit(stride) ? 0 : cost_of_odd_stride) +
         cost_of_offset_stride * static_cast<double>(whole_strides);
}

// Products of small primes, as the strides of several layers are.
const std::vector<std::int64_t> likely_strides = [] {
  std::vector<std::int64_t> strides;
  for (std::int64_t stride = 1; stride <= max_stride; ++stride) {
    std::int64_t rest = stride;
    for (const int prime : {2, 3, 5, 7}) {
      while (rest % prime == 0) rest /= prime;
    }
    if (rest == 1) strides.push_back(stride);
  }
  return strides;
}();

using Sizes = boost::container::small_vector<std::uint64_t, 32>;

// Divides each size by a factor's value there. False if one has a remainder.
bool divide(const Factor& factor, Sightings sightings, Sizes& sizes) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::int64_t base = factor.base_at(*sightings[i].point);
    for (int count = 0; count < factor.power; ++count) {
      if (base < 1 || sizes[i] % base != 0) return false;
      sizes[i] /= base;
    }
  }
  return true;
}

class FormSearch {
 public:
  FormSearch(Sightings sightings, bool with_strides) : sightings_(sightings) {
    for (const Sighting& sighting : sightings) sizes_.push_back(sighting.size);
    for (std::uint32_t variable = 0; variable < sightings[0].point->size(); ++variable) {
      std::vector<Factor> factors;
      add_powers({variable}, factors);
      if (with_strides) add_strides(variable, factors);
      std::vector<Candidate>& candidates = candidates_.emplace_back();
      for (const Factor& factor : factors) {
        // Each divides the first size, and so is no larger unless that is 0.
        const double first = sizes_[0] > 0 ? value_of({factor}, *sightings[0].point) : 1;
        candidates.push_back({factor, cost_of(factor), static_cast<std::uint64_t>(first)});
      }
      std::ranges::stable_sort(candidates, {}, &Candidate::cost);
    }
  }

  std::optional<Form> run() {
    extend(0, sizes_, 0);
    return best_;
  }

 private:
  struct Candidate {
    Factor factor;
    double cost;
    std::uint64_t first_value;  // At the first sighting, which is enough to rule most out.
  };

  void add_powers(Factor factor, std::vector<Factor>& factors) const {
    const auto base_at = [&](const Sighting& sighting) { return factor.base_at(*sighting.point); };
    const std::int64_t first = base_at(sightings_[0]);
    if (first < 1 || sizes_[0] % first != 0) return;
    if (std::ranges::count(sightings_, first, base_at) == std::ssize(sightings_)) return;
    Sizes rest = sizes_;
    for (int power = 1; power <= max_power && divide(factor, sightings_, rest); ++power) {
      factors.push_back({factor.variable, power, factor.stride, factor.offset});
    }
  }

  // The values change only where some sighting crosses a multiple of the stride, so it is enough
  // to try the offset just below each such place.
  void add_strides(std::uint32_t variable, std::vector<Factor>& factors) const {
    std::int64_t largest = 0;
    for (const Sighting& sighting : sightings_)
      largest = std::max(largest, (*sighting.point)[variable]);
    for (const std::int64_t stride : likely_strides) {
      if (stride > largest) break;
      std::set<std::int64_t> phases;
      for (const Sighting& sighting : sightings_) {
        phases.insert(stride - 1 - (*sighting.point)[variable] % stride);
      }
      const std::int64_t reach = std::max(max_offset_in_strides, max_small_offset / stride);
      for (const std::int64_t phase : phases) {
        for (std::int64_t whole = -reach; whole <= reach; ++whole) {
          const std::int64_t offset = phase + whole * stride;
          if (stride > 1 || offset != 0) add_powers({variable, 1, stride, offset}, factors);
        }
      }
    }
  }

  void extend(std::size_t variable, const Sizes& rest, double cost) {
    if (std::ranges::count(rest, rest[0]) == std::ssize(rest)) {
      best_ = chosen_;
      best_cost_ = cost;
      return;
    }
    if (variable == candidates_.size()) return;
    for (const auto& [factor, its_cost, first_value] : candidates_[variable]) {
      if (cost + its_cost >= best_cost_ || ++divisions_ > max_divisions) break;
      if (rest[0] % first_value != 0) continue;
      Sizes divided = rest;
      if (!divide(factor, sightings_, divided)) continue;
      chosen_.push_back(factor);
      extend(variable + 1, divided, cost + its_cost);
      chosen_.pop_back();
    }
    extend(variable + 1, rest, cost);
  }

  const Sightings sightings_;
  Sizes sizes_;
  std::vector<std::vector<Candidate>> candidates_;  // By variable: those that divide every size.
  Form chosen_;
  std::optional<Form> best_;
  double best_cost_ = HUGE_VAL;
  int divisions_ = 0;
};

}  // namespace

std::optional<Form> find_exact_form(Sightings sightings) {
  std::optional<Form> plain = FormSearch(sightings, false).run();
  if (plain || sightings.size() < min_sightings_for_strides) return plain;
  return FormSearch(sightings, true).run();
}

}  // namespace memplan::detail
