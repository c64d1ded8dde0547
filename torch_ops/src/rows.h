#pragma once

#include "memplan/splitting.h"

// Takes rows from a call's inputs, and joins and compares the rows of its outputs.

namespace memplan::detail {

using Rows = std::vector<std::int64_t>;

/// The first tensor or list of items gives the number of rows, which it returns. Whatever has that
/// many is marked to be split, and all else goes to every part.
std::int64_t mark_rows(Value& inputs);
/// Any other object may hold rows, or a state that each call changes. Throws Unsplittable.
void require_plain(const Value& value, const std::string& place);

/// Its tensors are views.
Value part_of(const Value& value, std::int64_t start, std::int64_t count);
/// It shares only the large tensors that are not split.
Value copy_of(const Value& value, const Rows& rows);

/// The rows that differ the most, in their items' sizes, or else in their masks and lengths, or
/// else in their numbers. A model that mixes rows shows it there, if anywhere.
struct Extremes {
  std::int64_t least = 0;
  std::int64_t most = 0;
  std::uint64_t key = 0;      ///< Equal for calls whose largest rows need the same memory.
  std::int64_t elements = 0;  ///< Of that row.
};
Extremes extremes_of(const Value& inputs, std::int64_t rows);

/// An output for all the rows, with each tensor made once and not yet filled. A list is joined if
/// it has an item for each row in the outputs of two calls of different sizes. Throws Unsplittable.
Value make_room_for(const Value& part, std::int64_t count, const Value& other,
                    std::int64_t other_count, std::int64_t rows);
/// Throws Unsplittable if the part is not like the first.
void fill(Value& joined, const Value& part, std::int64_t start, std::int64_t count);
/// Whether a row of `joined` is a row of `output`, as far as rounding explains.
bool row_agrees(const Value& joined, std::int64_t row, const Value& output, std::int64_t its_row);
bool are_equal(const Value& one, const Value& other);

}  // namespace memplan::detail
