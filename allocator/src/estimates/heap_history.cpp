#include "estimates/heap_history.h"

#include <algorithm>
#include <utility>

#include "base/range.h"
#include "estimates/size_curve.h"

namespace memplan::detail {
namespace {

constexpr std::size_t max_heap_samples = 32;
// What a measurement may miss, and what the kernels that a new shape brings may add to it.
constexpr std::uint64_t unseen_bytes = 256 << 10;
constexpr std::uint64_t noise_bytes = 4 << 20;
// A kernel's scratch space, as in topk and sort, is a few words for each element at most.
constexpr double scratch_bytes_an_element = 24;
// The first requests also pay for imports, caches and the JIT's work, so they are not firm.
constexpr std::uint64_t first_measurements = 2;

double ratio_of(std::uint64_t one, std::uint64_t other) {
  return std::max<double>(one, 1) / std::max<double>(other, 1);
}

bool are_near(std::uint64_t volume, std::uint64_t other) {
  return volume < 2 * other && other < 2 * volume;
}

}  // namespace

// Between two samples of about one volume, the slope would be their noise.
const HeapHistory::Sample* HeapHistory::far_below(const Sample& sample) const {
  const auto found = std::find_if(samples_.rbegin(), samples_.rend(), [&](const Sample& other) {
    return other.volume < sample.volume && !are_near(other.volume, sample.volume);
  });
  return found != samples_.rend() ? &*found : nullptr;
}

// It goes by what came back, so that no cache passes for growth. A number that the user did not
// call a size, such as an id, shows nothing.
std::uint64_t HeapHistory::certain_bytes(const RequestSizes& sizes) const {
  const auto top = std::find_if(samples_.rbegin(), samples_.rend(), [](const Sample& sample) {
    return sample.is_firm && sample.returned_bytes > 0;
  });
  const Sample* const below = top != samples_.rend() ? far_below(*top) : nullptr;
  if (below == nullptr || sizes.lengths.empty() || sizes.volume <= samples_.back().volume) return 0;
  const std::uint64_t growth =
      less(top->returned_bytes, std::max(below->returned_bytes, below->is_firm ? 0 : below->bytes));
  const double proportion = ratio_of(top->returned_bytes, top->volume);
  const double slope = std::min(proportion, ratio_of(growth, top->volume - below->volume));
  // A run's inputs are only likely to be what its heap follows, so they need more to show for it.
  const bool is_shown = sizes.are_given
                            ? growth >= (slope >= proportion / 2 ? noise_bytes / 4 : noise_bytes)
                            : below->returned_bytes >= noise_bytes && slope >= proportion / 2;
  if (!is_shown) return 0;
  const double more = slope * static_cast<double>(sizes.volume - top->volume);
  return as_amount((static_cast<double>(top->returned_bytes) + more) / forecast_margin);
}

HeapHistory::Forecast HeapHistory::forecast(const RequestSizes& sizes) const {
  // Only sizes that the user gave may stand for anything, such as an image to decode.
  const double most_unseen =
      sizes.are_given ? max_amount : scratch_bytes_an_element * static_cast<double>(sizes.volume);
  if (samples_.empty())
    return {.bytes = as_amount(most_unseen), .wants_measuring = true, .is_guess = true};
  const auto above = std::ranges::lower_bound(samples_, sizes.volume, {}, &Sample::volume);
  const Sample& upper = above != samples_.end() ? *above : samples_.back();
  const Sample& lower =
      above != samples_.begin() && upper.volume != sizes.volume ? above[-1] : upper;
  const bool stands_out = upper.bytes >= noise_bytes;
  auto bytes = static_cast<double>(upper.bytes);
  if (above == samples_.end()) {
    const Sample* const below = upper.is_firm ? far_below(upper) : nullptr;
    const Sample base = below != nullptr && below->is_firm ? *below : Sample{};
    // Noise in the lower sample hides growth. It is taken to have some, as far as that is possible.
    const auto in_proportion = as_amount(bytes * ratio_of(base.volume, upper.volume));
    const std::uint64_t low =
        std::max(less(base.bytes, noise_bytes), std::min(base.bytes, in_proportion));
    const double more =
        ratio_of(less(upper.bytes, low) + unseen_bytes, upper.volume - base.volume) *
        static_cast<double>(sizes.volume - upper.volume);
    bytes += stands_out ? more : std::min(more, most_unseen);
  } else if (lower.bytes < upper.bytes) {
    bytes -= static_cast<double>(upper.bytes - lower.bytes) *
             ratio_of(upper.volume - sizes.volume, upper.volume - lower.volume);
  }
  const auto is_near = [&](const Sample& one) { return are_near(one.volume, sizes.volume); };
  const bool is_firm = (upper.is_firm && is_near(upper)) || (lower.is_firm && is_near(lower));
  return {
      .bytes = as_amount(bytes * forecast_margin),
      .seen_bytes = lower.volume <= sizes.volume ? lower.returned_bytes : 0,
      .certain_bytes = certain_bytes(sizes),
      .wants_measuring = measurements_ <= first_measurements || (bytes >= noise_bytes && !is_firm),
      .is_guess = !stands_out && above == samples_.end() && !is_near(upper)};
}

void HeapHistory::add(const RequestRecord::Heap& record, bool is_firm) {
  std::erase_if(samples_, [&](const Sample& sample) {
    return is_firm && !sample.is_firm && are_near(sample.volume, record.volume);
  });
  const auto place = std::ranges::lower_bound(samples_, record.volume, {}, &Sample::volume);
  if (place != samples_.end() && place->volume == record.volume) {
    place->bytes = std::max(place->bytes, record.bytes);
    place->returned_bytes = std::max(place->returned_bytes, record.returned_bytes);
  } else {
    samples_.insert(place, {record, is_firm});
  }
  // The smallest matters least: without it, small requests are given more than they need.
  if (samples_.size() > max_heap_samples) samples_.erase(samples_.begin());
  ++measurements_;
}

void HeapHistory::learn(std::uint64_t volume, const Measurement& measurement) {
  add({volume, less(measurement.peak_bytes, measurement.start_bytes)},
      measurement.is_firm && measurements_ >= first_measurements);
  unsettled_ = measurement.is_firm ? std::optional(std::pair(volume, measurement)) : std::nullopt;
}

void HeapHistory::settle(std::uint64_t level_bytes, bool is_all) {
  if (!unsettled_) return;
  const auto [volume, measurement] = *std::exchange(unsettled_, std::nullopt);
  const auto sample = std::ranges::find(samples_, volume, &Sample::volume);
  if (sample == samples_.end()) return;
  const std::uint64_t returned =
      less(measurement.peak_bytes, std::max(measurement.start_bytes, level_bytes));
  sample->returned_bytes = std::max(sample->returned_bytes, returned);
  if (is_all || measurements_ == 1) sample->bytes = sample->returned_bytes;
}

}  // namespace memplan::detail
