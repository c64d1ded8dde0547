#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "sizing/run_shape.h"

// How many rows fit in some memory. All of it is pure.

namespace memplan::detail {

/// What one part of a split call may hold.
struct PartBudget {
  /// For "auto". `room` is the most that a request can have, if there is a limit.
  static PartBudget automatic(std::optional<std::uint64_t> room, int threads);

  std::uint64_t bytes = 0;
  /// It rises for a model whose runs hold much whatever their rows, as small parts would be slow.
  bool may_rise = false;
};

/// The rows of each part but the last: a power of two, or `rows` if the call is to run whole.
/// `need` measures a run on 1, 2, 4 or more rows, and never on what needs over twice the budget. A
/// call that needs at most half of the budget always runs whole.
std::uint64_t rows_in_part(std::uint64_t rows, PartBudget budget,
                           const std::function<std::uint64_t(std::uint64_t)>& need);

/// The largest n up to `at_most` whose need is at most `bytes`. The need must not fall as n rises.
/// Empty if none fits, or if a need that decides the answer is unknown.
std::optional<std::uint64_t> largest_within(
    std::uint64_t bytes, std::uint64_t at_most,
    const std::function<std::optional<std::uint64_t>(std::uint64_t)>& need);

/// The first dimension of the first tensor, or 0.
std::uint64_t rows_of(const InputShape& shape);
/// The shape with other rows in each tensor that has rows_of() of them. It is only for estimates.
InputShape with_rows(InputShape shape, std::uint64_t rows);
/// What the tensors themselves hold.
std::uint64_t input_bytes_of(const InputShape& shape);

}  // namespace memplan::detail
