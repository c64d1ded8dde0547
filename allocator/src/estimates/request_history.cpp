#include "estimates/request_history.h"

#include <algorithm>
#include <cmath>

namespace memplan::detail {
namespace {

using Nanoseconds = std::chrono::duration<double, std::nano>;

double log_of(double number) {
  return std::isfinite(number) ? std::log1p(std::abs(number)) : 0;
}

}  // namespace

RequestHistory::Forecast RequestHistory::forecast(const RequestSizes& sizes) const {
  const std::lock_guard guard(mutex_);
  Forecast forecast{tensors_.forecast(sizes), heap_.forecast(sizes)};
  if (const auto work = work_.forecast(sizes)) forecast.work = Nanoseconds(work->amount);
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

void RequestHistory::note_numbers(const std::vector<double>& numbers) {
  number_logs_.resize(std::max(number_logs_.size(), numbers.size()), {HUGE_VAL, 0});
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const double log = log_of(numbers[i]);
    number_logs_[i] = {std::min(number_logs_[i].first, log), std::max(number_logs_[i].second, log)};
  }
}

bool RequestHistory::learn(const RequestSizes& sizes, const Outcome& outcome) {
  const std::lock_guard guard(mutex_);
  if (outcome.completed) {
    note_numbers(sizes.numbers);
    work_.learn(sizes.values, as_amount(Nanoseconds(outcome.work).count()), true);
  }
  if (outcome.heap) heap_.learn(sizes.volume, *outcome.heap);
  const bool has_new_tensors =
      outcome.tensor_bytes &&
      tensors_.learn(sizes.values, *outcome.tensor_bytes, outcome.completed);
  return has_new_tensors || outcome.heap;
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
