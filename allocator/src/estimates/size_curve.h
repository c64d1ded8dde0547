#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "memplan/request_record.h"
#include "memplan/request_sizes.h"

namespace memplan::detail {

/// A forecast is this much above what the samples say.
inline constexpr double forecast_margin = 1.125;
/// A request that is this many times all earlier ones may need anything.
inline constexpr double guess_ratio = 1.5;

/// Above any machine's memory, and safe to add up for any number of requests.
inline constexpr std::uint64_t max_amount = std::uint64_t{1} << 44;

inline std::uint64_t as_amount(double number) {
  return static_cast<std::uint64_t>(std::clamp<double>(number, 0, max_amount));
}

/// How an amount, such as the bytes of one kind of request, follows its sizes. It keeps some
/// requests as samples, fits one exponent for each size, and scales the nearest samples by those.
class SizeCurve {
 public:
  struct Forecast {
    std::uint64_t amount = 0;
    bool is_guess = false;  ///< The sizes are far beyond all samples.
  };

  std::optional<Forecast> forecast(const RequestSizes& sizes) const;
  /// True if the request taught it something new.
  bool learn(const std::vector<std::uint64_t>& sizes, std::uint64_t amount, bool may_lower);
  bool empty() const { return samples_.empty(); }
  std::vector<RequestRecord::Tensors> records() const;

 private:
  struct Sample {
    RequestRecord::Tensors record;
    std::vector<double> logs;  // Of its sizes.
  };

  double distance(const Sample& sample, const std::vector<double>& logs) const;
  double scaled(const Sample& sample, const std::vector<double>& logs) const;
  std::vector<std::size_t> neighbours(const std::vector<double>& logs) const;
  void fit_exponents();

  std::vector<Sample> samples_;
  std::vector<double> exponents_;
  std::vector<double> largest_logs_;
};

}  // namespace memplan::detail
