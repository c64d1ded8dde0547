#pragma once

#include <cstdint>
#include <vector>

namespace memplan::detail {

/// What a request's memory may follow. It is not public: the bindings fill it in.
struct RequestSizes {
  /// More are not told apart.
  static constexpr std::size_t max_values = 32;

  std::vector<std::uint64_t> values;
  std::vector<std::uint64_t> lengths;  ///< Those that surely are sizes, as an id is not.
  std::vector<double> numbers;  ///< A run's arguments, which its plan's estimate knows nothing of.
  std::uint64_t volume = 1;     ///< All of them as one number, such as an image's pixels.
  bool are_given = false;       ///< The user named them, and the request may do anything.
};

}  // namespace memplan::detail
