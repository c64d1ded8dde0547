#include "admission/request_history.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "admission/supply.h"
#include "base/range.h"

namespace memplan::detail {
namespace {

constexpr double margin = 1.125;
constexpr double most_bytes = 0x1p44;

constexpr std::size_t max_tensor_samples = 64;
// Distances are in the logarithm of the bytes. Requests within the first are one sample, and
// samples within the second of the nearest speak too, since a request may have ended early.
constexpr double same_distance = 0.03;
constexpr double near_distance = 0.2;
constexpr std::size_t max_neighbours = 3;
// A request that is this many times the largest samples is a guess.
constexpr double guess_ratio = 1.5;
// Attention is quadratic, and nothing common is worse.
constexpr double max_exponent = 2;
// How firmly an exponent stays at 1 while the samples say little about it.
constexpr double pull_to_linear = 0.01;
constexpr int fitting_rounds = 24;
// A sample loses one part in this many to each request near it that holds less.
constexpr std::uint64_t forgetting_share = 8;
constexpr std::uint64_t min_tensor_bytes = 64 << 10;

constexpr std::size_t max_heap_samples = 32;
// What a measurement may miss, and what the kernels that a new shape brings may add to it.
constexpr std::uint64_t unseen_heap_bytes = 256 << 10;
constexpr std::uint64_t heap_noise_bytes = 4 << 20;
// A kernel's scratch space, as in topk and sort, is a few words for each element at most.
constexpr double scratch_bytes_an_element = 24;
// The first requests also pay for imports, caches and the JIT's work, so later ones replace them.
constexpr std::uint64_t first_measurements = 2;
// A request is measured if the nearest sample's volume is off by more than this.
constexpr double max_volume_ratio = 2;

constexpr std::size_t max_cases = 16;
constexpr std::uint64_t first_refusals_granted = 32;

std::vector<double> logs_of(std::span<const std::uint64_t> sizes) {
  std::vector<double> logs;
  logs.reserve(sizes.size());
  for (const std::uint64_t size : sizes) logs.push_back(std::log(std::max<double>(size, 1)));
  return logs;
}

std::uint64_t as_bytes(double bytes) {
  return static_cast<std::uint64_t>(std::clamp(bytes, 0.0, most_bytes));
}

double log_of_number(double number) {
  return std::isfinite(number) ? std::log1p(std::abs(number)) : 0;
}

double ratio_of(std::uint64_t one, std::uint64_t other) {
  return std::max<double>(one, 1) / std::max<double>(other, 1);
}

}  // namespace

double TensorHistory::distance(const Sample& sample, const std::vector<double>& logs) const {
  double sum = 0;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    // Even a size that seems not to matter sets samples apart, or it could never be seen to.
    sum += std::max(exponents_[i], 0.1) * std::abs(logs[i] - sample.logs[i]);
  }
  return sum;
}

// Both ways it errs high: less is saved by a smaller size, and growth past all samples is at least
// linear, since small requests are mostly constant parts.
double TensorHistory::scaled(const Sample& sample, const std::vector<double>& logs) const {
  double change = 0;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    const double within = std::min(logs[i], largest_logs_[i]) - sample.logs[i];
    change += exponents_[i] * (within > 0 ? within : within * 0.75);
    change += std::max(exponents_[i], 1.0) * std::max(logs[i] - largest_logs_[i], 0.0);
  }
  return static_cast<double>(sample.record.bytes) * std::exp(change);
}

std::vector<std::size_t> TensorHistory::neighbours(const std::vector<double>& logs) const {
  std::vector<std::pair<double, std::size_t>> all;
  all.reserve(samples_.size());
  for (const Sample& sample : samples_) all.emplace_back(distance(sample, logs), all.size());
  const auto end = all.begin() + std::min<std::ptrdiff_t>(std::ssize(all), max_neighbours);
  std::partial_sort(all.begin(), end, all.end());
  std::vector<std::size_t> nearest;
  for (auto each = all.begin(); each != end && each->first <= all[0].first + near_distance;
       ++each) {
    nearest.push_back(each->second);
  }
  return nearest;
}

std::optional<TensorHistory::Forecast> TensorHistory::forecast(const RequestSizes& sizes) const {
  if (samples_.empty() || exponents_.size() != sizes.values.size()) return {};
  const std::vector<double> logs = logs_of(sizes.values);
  double most = 0;
  for (const std::size_t index : neighbours(logs))
    most = std::max(most, scaled(samples_[index], logs));
  const auto largest =
      std::ranges::max_element(samples_, {}, [](const Sample& one) { return one.record.bytes; });
  return Forecast{as_bytes(most * margin),
                  most > guess_ratio * static_cast<double>(largest->record.bytes)};
}

// Least squares in logarithms, one exponent at a time. Large requests weigh most, as they matter.
void TensorHistory::fit_exponents() {
  const std::size_t count = samples_.size();
  std::vector<double> weights(count);
  std::vector<double> errors(count);
  for (std::size_t s = 0; s < count; ++s) {
    weights[s] = static_cast<double>(samples_[s].record.bytes);
    errors[s] = std::log(weights[s]) - std::inner_product(exponents_.begin(), exponents_.end(),
                                                          samples_[s].logs.begin(), 0.0);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto mean = [&](auto value_of) {
    double sum = 0;
    for (std::size_t s = 0; s < count; ++s) sum += weights[s] / total * value_of(s);
    return sum;
  };
  for (int round = 0; round < fitting_rounds; ++round) {
    for (std::size_t i = 0; i < exponents_.size(); ++i) {
      const double centre = mean([&](auto s) { return samples_[s].logs[i]; });
      const auto offset = [&](auto s) { return samples_[s].logs[i] - centre; };
      const double slope = mean([&](auto s) { return offset(s) * errors[s]; });
      const double spread = mean([&](auto s) { return offset(s) * offset(s); });
      const double step =
          (slope + pull_to_linear * (1 - exponents_[i])) / (spread + pull_to_linear);
      const double change = std::clamp(exponents_[i] + step, 0.0, max_exponent) - exponents_[i];
      exponents_[i] += change;
      for (std::size_t s = 0; s < count; ++s) errors[s] -= change * samples_[s].logs[i];
    }
  }
}

bool TensorHistory::learn(const std::vector<std::uint64_t>& sizes, std::uint64_t bytes,
                          bool may_lower) {
  Sample fresh{{sizes, std::max(bytes, min_tensor_bytes)}, logs_of(sizes)};
  if (samples_.empty()) {
    exponents_.assign(sizes.size(), 1);
    largest_logs_ = fresh.logs;
  }
  if (exponents_.size() != sizes.size()) return false;
  const std::vector<std::size_t> near = neighbours(fresh.logs);
  const std::uint64_t expected = near.empty() ? 0 : as_bytes(scaled(samples_[near[0]], fresh.logs));
  if (!may_lower && (near.empty() || fresh.record.bytes <= expected)) return false;
  for (const std::size_t index : near) {
    Sample& sample = samples_[index];
    if (distance(sample, fresh.logs) > near_distance) continue;
    const std::uint64_t at_sample =
        as_bytes(static_cast<double>(sample.record.bytes) *
                 static_cast<double>(fresh.record.bytes) / scaled(sample, fresh.logs));
    std::uint64_t& known = sample.record.bytes;
    const std::uint64_t faded = known - known / forgetting_share;
    if (at_sample < faded) known = faded;
  }
  const bool is_known = !near.empty() && distance(samples_[near[0]], fresh.logs) <= same_distance;
  // Once the samples are many, only a request that was not foreseen replaces one.
  const bool is_full = samples_.size() == max_tensor_samples;
  if ((is_known || is_full) && fresh.record.bytes <= expected) return false;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    largest_logs_[i] = std::max(largest_logs_[i], fresh.logs[i]);
  }
  (is_known || is_full ? samples_[near[0]] : samples_.emplace_back()) = std::move(fresh);
  if (!is_known) fit_exponents();
  return true;
}

std::vector<RequestRecord::Tensors> TensorHistory::records() const {
  std::vector<RequestRecord::Tensors> records;
  records.reserve(samples_.size());
  for (const Sample& sample : samples_) records.push_back(sample.record);
  return records;
}

// From what came back after the largest request and a smaller one, so that no cache passes for
// growth.
std::uint64_t HeapHistory::least_bytes(const RequestSizes& sizes) const {
  const std::uint64_t volume = sizes.volume;
  std::vector<RequestRecord::Heap> settled;
  std::ranges::copy_if(samples_, std::back_inserter(settled),
                       [](const auto& sample) { return sample.returned_bytes > 0; });
  if (settled.empty() || volume <= samples_.back().volume) return 0;
  const RequestRecord::Heap& top = settled.back();
  if (top.returned_bytes < heap_noise_bytes / (settled.size() > 1 ? 4 : 1)) return 0;
  // Between two samples of about one volume, the slope would be their noise.
  const auto far = std::find_if(settled.rbegin(), settled.rend(), [&](const auto& sample) {
    return ratio_of(top.volume, sample.volume) >= max_volume_ratio;
  });
  const RequestRecord::Heap below = far != settled.rend() ? *far : RequestRecord::Heap{};
  const double slope =
      std::min(ratio_of(top.returned_bytes, top.volume),
               ratio_of(less(top.returned_bytes, below.returned_bytes), top.volume - below.volume));
  // Without sizes from the user, it takes two samples to show that the heap follows the inputs.
  const bool is_shown = below.returned_bytes >= heap_noise_bytes &&
                        slope >= ratio_of(top.returned_bytes, top.volume) / 2;
  if (!sizes.are_given && !is_shown) return 0;
  return as_bytes(
      (static_cast<double>(top.returned_bytes) + slope * static_cast<double>(volume - top.volume)) /
      margin);
}

HeapHistory::Forecast HeapHistory::forecast(const RequestSizes& sizes) const {
  // Only sizes that the user gave may stand for anything, such as an image to decode.
  const double most_unseen =
      sizes.are_given ? most_bytes : scratch_bytes_an_element * static_cast<double>(sizes.volume);
  if (samples_.empty()) return {.bytes = as_bytes(most_unseen), .wants_measuring = true};
  const auto above =
      std::ranges::lower_bound(samples_, sizes.volume, {}, &RequestRecord::Heap::volume);
  const RequestRecord::Heap& upper = above != samples_.end() ? *above : samples_.back();
  const RequestRecord::Heap& lower = above != samples_.begin() ? above[-1] : upper;
  Forecast forecast{.is_founded = upper.bytes >= heap_noise_bytes};
  auto bytes = static_cast<double>(upper.bytes);
  if (above == samples_.end()) {
    const double grown = (bytes + unseen_heap_bytes) * ratio_of(sizes.volume, upper.volume);
    bytes = forecast.is_founded ? grown : std::min(grown, bytes + most_unseen);
    forecast.least_bytes = least_bytes(sizes);
  } else if (lower.bytes < upper.bytes) {
    bytes -= static_cast<double>(upper.bytes - lower.bytes) *
             static_cast<double>(upper.volume - sizes.volume) /
             static_cast<double>(upper.volume - lower.volume);
  }
  forecast.bytes = as_bytes(bytes * margin);
  const auto is_far = [&](const RequestRecord::Heap& sample) {
    return std::abs(std::log(ratio_of(sizes.volume, sample.volume))) > std::log(max_volume_ratio);
  };
  forecast.wants_measuring = measurements_ <= first_measurements ||
                             (forecast.bytes >= heap_noise_bytes && is_far(upper) && is_far(lower));
  return forecast;
}

void HeapHistory::add(const RequestRecord::Heap& record) {
  const auto place =
      std::ranges::lower_bound(samples_, record.volume, {}, &RequestRecord::Heap::volume);
  if (place != samples_.end() && place->volume == record.volume) {
    place->bytes = std::max(place->bytes, record.bytes);
    place->returned_bytes = std::max(place->returned_bytes, record.returned_bytes);
  } else {
    samples_.insert(place, record);
  }
  // The smallest matters least: without it, small requests are given more than they need.
  if (samples_.size() > max_heap_samples) samples_.erase(samples_.begin());
  ++measurements_;
}

void HeapHistory::learn(std::uint64_t volume, const Measurement& measurement) {
  if (measurement.was_trimmed) {
    std::erase_if(first_volumes_, [&](std::uint64_t first) {
      return ratio_of(first, volume) <= max_volume_ratio &&
             std::erase_if(samples_, [&](const auto& one) { return one.volume == first; }) > 0;
    });
  }
  if (measurements_ < first_measurements) first_volumes_.push_back(volume);
  add({volume, less(measurement.peak_bytes, measurement.start_bytes)});
  unsettled_ = {volume, measurement};
}

void HeapHistory::settle(std::uint64_t level_bytes, bool is_all) {
  if (!unsettled_) return;
  const auto [volume, measurement] = *std::exchange(unsettled_, std::nullopt);
  const auto sample = std::ranges::find(samples_, volume, &RequestRecord::Heap::volume);
  if (sample == samples_.end()) return;
  const std::uint64_t returned =
      less(measurement.peak_bytes, std::max(measurement.start_bytes, level_bytes));
  if (measurement.was_trimmed) sample->returned_bytes = std::max(sample->returned_bytes, returned);
  if (is_all || measurements_ == 1) {
    sample->bytes = std::max(sample->returned_bytes, returned);
  }
}

bool FoundOut::covers(const Case& known, const RequestSizes& sizes) {
  return known.tag == sizes.tag && known.sizes.size() == sizes.ordered.size() &&
         std::ranges::equal(known.sizes, sizes.ordered, std::less_equal());
}

std::uint64_t FoundOut::bytes_for(const RequestSizes& sizes) const {
  std::uint64_t most = 0;
  for (const Case& known : cases_) {
    if (known.refusals_left > 0 && covers(known, sizes)) most = std::max(most, known.bytes);
  }
  return most;
}

void FoundOut::note_too_large(const RequestSizes& sizes, std::uint64_t bytes) {
  const auto is_like_it = [&](const Served& served) {
    return served.tag == sizes.tag && served.volume >= sizes.volume;
  };
  if (!sizes.tell_all || sizes_mislead_ || std::ranges::any_of(served_, is_like_it)) return;
  std::uint64_t granted = first_refusals_granted;
  std::erase_if(cases_, [&](const Case& known) {
    const bool was_retried = known.refusals_left == 0 && covers(known, sizes);
    if (was_retried) granted = std::min(2 * known.refusals_granted, boundless_bytes);
    return was_retried;
  });
  if (cases_.size() == max_cases) cases_.erase(cases_.begin());
  cases_.push_back({sizes.tag, sizes.ordered, bytes, granted, granted});
}

void FoundOut::note_refused(const RequestSizes& sizes) {
  for (Case& known : cases_) {
    if (known.refusals_left > 0 && covers(known, sizes)) --known.refusals_left;
  }
}

void FoundOut::note_served(const RequestSizes& sizes) {
  sizes_mislead_ |= std::erase_if(cases_, [&](const Case& known) {
                      return known.refusals_left == 0 && covers(known, sizes);
                    }) > 0;
  auto found = std::ranges::find(served_, sizes.tag, &Served::tag);
  if (found == served_.end()) {
    if (served_.size() == served_.capacity()) served_.pop_back();
    found = served_.insert(served_.end(), {sizes.tag, 0});
  }
  found->volume = std::max(found->volume, sizes.volume);
  std::rotate(served_.begin(), found, found + 1);
}

bool NumberRanges::cover(const std::vector<double>& numbers) const {
  const auto is_near = [](double number, std::pair<double, double> range) {
    const double log = log_of_number(number);
    return log >= range.first - std::log(guess_ratio) &&
           log <= range.second + std::log(guess_ratio);
  };
  return numbers.size() <= logs_.size() &&
         std::equal(numbers.begin(), numbers.end(), logs_.begin(), is_near);
}

void NumberRanges::widen(const std::vector<double>& numbers) {
  logs_.resize(std::max(logs_.size(), numbers.size()), {HUGE_VAL, 0});
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const double log = log_of_number(numbers[i]);
    logs_[i] = {std::min(logs_[i].first, log), std::max(logs_[i].second, log)};
  }
}

RequestHistory::Forecast RequestHistory::forecast(const RequestSizes& sizes) const {
  const std::lock_guard guard(mutex_);
  return {tensors_.forecast(sizes), heap_.forecast(sizes), found_out_.bytes_for(sizes),
          !numbers_.cover(sizes.numbers)};
}

bool RequestHistory::has_samples() const {
  const std::lock_guard guard(mutex_);
  return !tensors_.empty();
}

bool RequestHistory::learn(const RequestSizes& sizes, const Outcome& outcome) {
  const std::lock_guard guard(mutex_);
  if (outcome.completed) found_out_.note_served(sizes);
  if (outcome.completed) numbers_.widen(sizes.numbers);
  if (outcome.too_large_bytes > 0) found_out_.note_too_large(sizes, outcome.too_large_bytes);
  if (outcome.heap) heap_.learn(sizes.volume, *outcome.heap);
  const bool has_new_tensors =
      outcome.tensor_bytes &&
      tensors_.learn(sizes.values, *outcome.tensor_bytes, outcome.completed);
  return has_new_tensors || outcome.heap;
}

void RequestHistory::note_refused(const RequestSizes& sizes) {
  const std::lock_guard guard(mutex_);
  found_out_.note_refused(sizes);
}

void RequestHistory::settle(std::uint64_t level_bytes, bool is_all) {
  const std::lock_guard guard(mutex_);
  heap_.settle(level_bytes, is_all);
}

RequestRecord RequestHistory::record() const {
  const std::lock_guard guard(mutex_);
  return {.tensors = tensors_.records(), .heap = heap_.records()};
}

void RequestHistory::add(const RequestRecord& record) {
  const std::lock_guard guard(mutex_);
  for (const auto& [sizes, bytes] : record.tensors) tensors_.learn(sizes, bytes, true);
  for (const RequestRecord::Heap& sample : record.heap) heap_.add(sample);
}

}  // namespace memplan::detail
