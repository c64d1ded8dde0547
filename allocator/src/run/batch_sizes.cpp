#include "run/batch_sizes.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <numeric>

#include "base/range.h"

namespace memplan::detail {
namespace {

// Under a limit, the rest of the room is for the whole batch's inputs and outputs, and for others.
constexpr std::uint64_t parts_in_room = 4;
// With this much for each thread, kernels take far longer than calling them and reading weights.
constexpr std::uint64_t part_bytes_for_a_thread = 48 << 20;
// A budget that may rise is at least this many times the need of one row.
constexpr std::uint64_t single_rows_in_budget = 3;

std::uint64_t elements_of(const InputTensor& tensor) {
  return std::reduce(tensor.dims.begin(), tensor.dims.end(), std::uint64_t{1}, std::multiplies());
}

// Most names end in their bits. A list of numbers, or a rare dtype, counts as 64.
std::uint64_t element_bytes_of(const std::string& dtype) {
  if (dtype == "bool") return 1;
  for (const unsigned bits : {8U, 16U, 32U}) {
    if (dtype.ends_with(std::to_string(bits))) return bits / CHAR_BIT;
  }
  return sizeof(std::uint64_t);
}

}  // namespace

// The room differs a little from one start of a program to the next, and a power of two seldom
// does.
PartBudget PartBudget::automatic(std::optional<std::uint64_t> room, int threads) {
  if (room) return {std::bit_floor(*room / parts_in_room)};
  return {part_bytes_for_a_thread * std::max(threads, 1), true};
}

// A run holds a fixed amount and an amount for each row, so scaling a need up never falls short.
// Once doubling the rows multiplies the need by 7/4, scaling is at most a sixth too high.
std::uint64_t rows_in_part(std::uint64_t rows, PartBudget budget,
                           const std::function<std::uint64_t(std::uint64_t)>& need) {
  if (rows < 2) return rows;
  std::uint64_t before = 0;
  for (std::uint64_t measured = 1;; measured *= 2) {
    const std::uint64_t bytes = std::max<std::uint64_t>(need(measured), 1);
    if (measured == 1 && budget.may_rise) {
      budget.bytes = std::max(budget.bytes, single_rows_in_budget * bytes);
    }
    if (bytes > budget.bytes) return std::max<std::uint64_t>(measured / 2, 1);
    const double times = static_cast<double>(budget.bytes) / static_cast<double>(bytes);
    const double fit = static_cast<double>(measured) * times;
    if (fit >= static_cast<double>(rows)) return rows;
    const bool is_proportional = measured > 1 && bytes >= 2 * before - before / 4;
    const bool twice_may_fit =
        measured == 1 || times >= 2 || bytes + 2 * less(bytes, before) <= budget.bytes;
    if (is_proportional || !twice_may_fit || 2 * measured >= rows) {
      return std::bit_floor(static_cast<std::uint64_t>(fit));
    }
    before = bytes;
  }
}

// It doubles first, so that it never asks about much more than fits. The smallest shapes often have
// no estimate, and need none.
std::optional<std::uint64_t> largest_within(
    std::uint64_t bytes, std::uint64_t at_most,
    const std::function<std::optional<std::uint64_t>(std::uint64_t)>& need) {
  std::uint64_t fits = 0;
  std::optional<std::uint64_t> too_large;
  for (std::uint64_t n = 0; n < at_most && !too_large;) {
    n = n > at_most / 2 ? at_most : std::max<std::uint64_t>(2 * n, 1);
    const std::optional<std::uint64_t> needed = need(n);
    if (needed && *needed <= bytes) {
      fits = n;
    } else if (needed) {
      too_large = n;
    }
  }
  if (!too_large && fits < at_most) return {};
  while (too_large && fits + 1 < *too_large) {
    const std::uint64_t middle = std::midpoint(fits, *too_large);
    const std::optional<std::uint64_t> needed = need(middle);
    if (!needed) return {};
    (*needed <= bytes ? fits : *too_large) = middle;
  }
  return fits > 0 ? std::optional(fits) : std::nullopt;
}

std::uint64_t rows_of(const InputShape& shape) {
  return shape.tensors.empty() || shape.tensors[0].dims.empty() ? 0 : shape.tensors[0].dims[0];
}

InputShape with_rows(InputShape shape, std::uint64_t rows) {
  const auto before = static_cast<std::int64_t>(rows_of(shape));
  shape.elements = 0;
  for (InputTensor& tensor : shape.tensors) {
    if (!tensor.dims.empty() && tensor.dims[0] == before) {
      tensor.dims[0] = static_cast<std::int64_t>(rows);
    }
    shape.elements += elements_of(tensor);
  }
  mix(shape.sizes, rows);
  return shape;
}

std::uint64_t input_bytes_of(const InputShape& shape) {
  std::uint64_t bytes = 0;
  for (const InputTensor& tensor : shape.tensors) {
    bytes += elements_of(tensor) * element_bytes_of(tensor.dtype);
  }
  return bytes;
}

}  // namespace memplan::detail
