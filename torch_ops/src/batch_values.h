#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <set>
#include <stdexcept>
#include <string>
#include <vector>

// Takes rows from a TorchScript call's inputs, and joins the rows of its outputs. A value's place
// is written as Python would index it, such as "output[0]['boxes']". _batch_values.py in the
// Python package has the same rules for Python's values.

namespace memplan::detail {

/// A call must run whole. The text continues "... because".
class Unsplittable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Places = std::set<std::string>;

/// A call's inputs as rows. The first tensor or list of items gives their number, and whatever has
/// that many is split. All else goes to every part.
class Batch {
 public:
  explicit Batch(const std::vector<c10::IValue>& inputs);

  /// Throws Unsplittable. Any other object may hold rows, or a state that each call changes.
  void require_plain_inputs() const;

  std::int64_t rows() const { return rows_; }
  /// Equal for calls that differ only in their tensors' sizes and values.
  const std::string& kind() const { return kind_; }
  /// The row that is likely to need the most.
  std::int64_t largest_row() const;
  /// The sizes of these rows' items in lists, if the rows differ in those. Otherwise it is empty.
  std::string uneven_sizes(const std::vector<std::int64_t>& chosen) const;
  /// The sizes of one row, and of all that is not split.
  std::string sizes_with(std::int64_t row) const;
  /// The elements of one row's tensors.
  std::int64_t elements_with(std::int64_t row) const;
  /// From 2 to `count` rows, in order, that differ as much as any do.
  std::vector<std::int64_t> unlike_rows(std::size_t count) const;

  /// Its tensors are views.
  std::vector<c10::IValue> part(std::int64_t start, std::int64_t count) const;
  /// It shares no tensor with the inputs.
  std::vector<c10::IValue> copy_of(const std::vector<std::int64_t>& chosen) const;

 private:
  bool is_split(const c10::IValue& leaf) const;
  std::int64_t next_unlike(std::int64_t row) const;
  std::vector<std::int64_t> item_sizes(std::int64_t row) const;

  c10::IValue inputs_;
  std::int64_t rows_ = 0;
  Places row_lists_;
  std::vector<c10::IValue> leaves_;
  std::string kind_;
};

/// Builds a call's output from those of its parts. Each tensor is made once, at its full size.
class Joiner {
 public:
  /// `row_lists` are the lists that have an item for each row.
  Joiner(std::int64_t rows, Places row_lists) : rows_(rows), row_lists_(std::move(row_lists)) {}

  /// Takes the parts in order. Throws Unsplittable.
  void add(const c10::IValue& output, std::int64_t count);
  const c10::IValue& joined() const { return joined_; }
  /// If not, the output cannot show whether rows affect each other.
  bool has_unlike_rows() const;

 private:
  c10::IValue make_room_for(const c10::IValue& leaf) const;

  const std::int64_t rows_;
  const Places row_lists_;
  std::int64_t filled_ = 0;
  c10::IValue joined_;
};

/// The lists that have one item in the output for one row, and `rows` items in `whole`.
Places row_lists_in(const c10::IValue& single, const c10::IValue& whole, std::int64_t rows);

/// Whether the two are equal, or with `allows_rounding` as near as rounding explains.
bool values_agree(const c10::IValue& one, const c10::IValue& other, bool allows_rounding);

}  // namespace memplan::detail
