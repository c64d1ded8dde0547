#include "estimates/request_history.h"

#include <algorithm>
#include <cmath>

namespace memplan::detail {
namespace {

using Nanoseconds = std::chrono::duration<double, std::nano>;

constexpr std::size_t max_cases = 16;
constexpr std::uint64_t first_refusals_granted = 32;

double log_of(double number) {
  return std::isfinite(number) ? std::log1p(std::abs(number)) : 0;
}

}  // namespace

bool RequestHistory::TooLarge::covers(const RequestSizes& other) const {
  return sizes.tag == other.tag &&
         std::ranges::equal(sizes.ordered, other.ordered, std::less_equal());
}

RequestHistory::Forecast RequestHistory::forecast(const RequestSizes& sizes) const {
  const std::lock_guard guard(mutex_);
  Forecast forecast{tensors_.forecast(sizes), heap_.forecast(sizes)};
  if (const auto work = work_.forecast(sizes)) forecast.work = Nanoseconds(work->amount);
  for (const TooLarge& known : too_large_) {
    if (known.refusals_left == 0 || !known.covers(sizes)) continue;
    forecast.certain_bytes = std::max(forecast.certain_bytes, known.bytes);
  }
  const auto is_near = [](double number, std::pair<double, double> logs) {
    return log_of(number) >= logs.first - std::log(guess_ratio) &&
           log_of(number) <= logs.second + std::log(guess_ratio);
  };
  forecast.has_new_numbers =
      sizes.numbers.size() > number_logs_.size() ||
      !std::equal(sizes.numbers.begin(), sizes.numbers.end(), number_logs_.begin(), is_near);
  return forecast;
}

bool RequestHistory::has_samples() const {
  const std::lock_guard guard(mutex_);
  return !tensors_.empty();
}

// It claims nothing once the like of the request has been served.
void RequestHistory::note_too_large(const RequestSizes& sizes, std::uint64_t bytes) {
  const auto is_like_it = [&](auto served) {
    return served.first == sizes.tag && served.second >= sizes.volume;
  };
  if (!sizes.tell_all || sizes_mislead_ || std::ranges::any_of(served_, is_like_it)) return;
  std::uint64_t granted = first_refusals_granted;
  std::erase_if(too_large_, [&](const TooLarge& known) {
    const bool was_retried = known.refusals_left == 0 && known.covers(sizes);
    if (was_retried) granted = std::min(2 * known.refusals_granted, max_amount);
    return was_retried;
  });
  if (too_large_.size() == max_cases) too_large_.erase(too_large_.begin());
  too_large_.push_back({sizes, bytes, granted, granted});
}

void RequestHistory::note_served(const RequestSizes& sizes) {
  sizes_mislead_ |= std::erase_if(too_large_, [&](const TooLarge& known) {
                      return known.refusals_left == 0 && known.covers(sizes);
                    }) > 0;
  std::uint64_t volume = sizes.volume;
  std::erase_if(served_, [&](auto served) {
    if (served.first == sizes.tag) volume = std::max(volume, served.second);
    return served.first == sizes.tag;
  });
  if (served_.size() == max_cases) served_.erase(served_.begin());
  served_.emplace_back(sizes.tag, volume);

  number_logs_.resize(std::max(number_logs_.size(), sizes.numbers.size()), {HUGE_VAL, 0});
  for (std::size_t i = 0; i < sizes.numbers.size(); ++i) {
    const double log = log_of(sizes.numbers[i]);
    number_logs_[i] = {std::min(number_logs_[i].first, log), std::max(number_logs_[i].second, log)};
  }
}

bool RequestHistory::learn(const RequestSizes& sizes, const Outcome& outcome) {
  const std::lock_guard guard(mutex_);
  if (outcome.completed) note_served(sizes);
  if (outcome.completed)
    work_.learn(sizes.values, as_amount(Nanoseconds(outcome.work).count()), true);
  if (outcome.too_large_bytes > 0) note_too_large(sizes, outcome.too_large_bytes);
  if (outcome.heap) heap_.learn(sizes.volume, *outcome.heap);
  const bool has_new_tensors =
      outcome.tensor_bytes &&
      tensors_.learn(sizes.values, *outcome.tensor_bytes, outcome.completed);
  return has_new_tensors || outcome.heap;
}

void RequestHistory::note_refused(const RequestSizes& sizes) {
  const std::lock_guard guard(mutex_);
  for (TooLarge& known : too_large_) {
    if (known.refusals_left > 0 && known.covers(sizes)) --known.refusals_left;
  }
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
