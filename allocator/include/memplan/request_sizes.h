#pragma once

#include <cstdint>
#include <vector>

namespace memplan::detail {

/// What a request's memory may follow. It is not public: the bindings fill it in.
struct RequestSizes {
  /// More are not told apart.
  static constexpr std::size_t max_values = 32;

  std::vector<std::uint64_t> values;
  std::vector<std::uint64_t> ordered;  ///< Those that never need less memory as they rise.
  std::vector<double> numbers;  ///< A run's arguments, which its plan's estimate knows nothing of.
  std::uint64_t volume = 1;     ///< All of them as one number, such as an image's pixels.
  std::uint64_t tag = 0;        ///< Equal for requests that differ only in the ordered values.
  bool are_given = false;       ///< The user named them, and the request may do anything.
  bool tell_all = false;        ///< Requests with equal sizes can be taken to need the same.
};

}  // namespace memplan::detail
