#include "rows.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace memplan::detail {
namespace {

using Kind = Value::Kind;

// An image has at most this many channels, so a larger first dimension is more likely a batch.
constexpr std::int64_t max_channels = 4;
constexpr std::size_t max_bytes_copied_whole = 1 << 20;
constexpr std::int64_t max_elements_sampled = 4096;

// The first dimension of a tensor, or the length of a list. Otherwise it is -1.
std::int64_t length_of(const Value& value) {
  if (value.kind == Kind::list) return std::ssize(value.items);
  return value.kind == Kind::tensor && value.tensor.dim() > 0 ? value.tensor.size(0) : -1;
}

// As a list of feature maps does, and a list of images does not.
bool holds_batches(const Value& list) {
  return list.kind == Kind::list && std::ranges::all_of(list.items, [&](const Value& item) {
           return item.kind == Kind::tensor && item.tensor.dim() > 1 &&
                  length_of(item) == length_of(list.items[0]) && length_of(item) > max_channels &&
                  length_of(item) >= length_of(list);
         });
}

// Depth first. It goes into a value only if `visit` returns true.
void walk(auto& value, const auto& visit) {
  if (!visit(value)) return;
  for (auto& item : value.items) walk(item, visit);
}

Value without_items(const Value& value) {
  return {value.kind, value.key, value.text, value.tensor, {}, value.origin, value.has_rows};
}

// An element may be off by a share of itself, and of what is small among those that differ: a sum
// that cancels keeps the error of its terms. So no large value, such as a mask's, excuses another.
bool tensors_agree(const at::Tensor& one, const at::Tensor& other, bool allows_rounding) {
  if (one.sizes() != other.sizes() || one.scalar_type() != other.scalar_type()) return false;
  if (one.equal(other)) return true;
  if (!one.is_floating_point() && !one.is_complex()) return false;
  at::Tensor sizes = one.masked_select((one != other) & one.isfinite());
  if (sizes.numel() == 0 || !allows_rounding) return one.allclose(other, 0, 0, true);
  sizes = sizes.slice(0, 0, sizes.numel(), 1 + sizes.numel() / max_elements_sampled).abs();
  const auto small = std::get<0>(sizes.kthvalue(1 + sizes.numel() / 10)).item<double>();
  const double share = 8 * rounding_share_of(one.scalar_type());
  return one.allclose(other, share, 8 * share * small, true);
}

bool agree(const Value& one, const Value& other, bool allows_rounding) {
  if (one.kind != other.kind || one.text != other.text) return false;
  if (one.kind == Kind::tensor) return tensors_agree(one.tensor, other.tensor, allows_rounding);
  return std::ranges::equal(one.items, other.items, [&](const Value& left, const Value& right) {
    return (one.kind == Kind::list || left.key == right.key) && agree(left, right, allows_rounding);
  });
}

// Of each row of a tensor: how much of a mask is set, or a length, or the sum of its numbers.
at::Tensor scores_of(const at::Tensor& tensor) {
  if (tensor.dim() == 1 || tensor.numel() == 0) return tensor.unsqueeze(1).flatten(1).sum(1);
  std::vector<std::int64_t> others(tensor.dim() - 1);
  std::iota(others.begin(), others.end(), 1);
  return tensor.is_floating_point() ? tensor.sum(others) : tensor.count_nonzero(others);
}

void fill_at(Value& joined, const Value& part, std::int64_t start, std::int64_t count,
             const std::string& place, std::map<const void*, const void*>& written) {
  if (joined.has_rows && length_of(part) != count)
    throw Unsplittable(place + " does not have the batch as its first dimension");
  const bool is_alike =
      joined.kind == part.kind && joined.text == part.text &&
      (joined.has_rows ||
       std::ranges::equal(joined.items, part.items, {}, &Value::key, &Value::key)) &&
      (joined.kind != Kind::tensor ||
       (joined.tensor.scalar_type() == part.tensor.scalar_type() &&
        joined.tensor.sizes().slice(1) == part.tensor.sizes().slice(1) &&
        written.try_emplace(joined.tensor.unsafeGetTensorImpl(), part.tensor.unsafeGetTensorImpl())
                .first->second == part.tensor.unsafeGetTensorImpl()));
  if (!is_alike) throw Unsplittable(place + " depends on the other rows of its batch");
  if (joined.kind == Kind::tensor) {
    joined.tensor.narrow(0, start, count).copy_(part.tensor);
  } else if (joined.has_rows) {
    joined.items.insert(joined.items.end(), part.items.begin(), part.items.end());
  } else {
    for (std::size_t index = 0; Value& item : joined.items)
      fill_at(item, part.items[index++], start, count, place + item.key, written);
  }
}

}  // namespace

std::int64_t mark_rows(Value& inputs) {
  std::int64_t rows = -1;
  walk(inputs, [&](const Value& value) {
    if (rows >= 0 || length_of(value) < 0 || holds_batches(value)) return rows < 0;
    if (value.kind != Kind::list || value.items[0].kind != Kind::number) rows = length_of(value);
    return false;
  });
  walk(inputs, [&](Value& value) {
    value.has_rows = rows >= 0 && length_of(value) == rows && !holds_batches(value);
    return !value.has_rows;
  });
  return rows;
}

void require_plain(const Value& value, const std::string& place) {
  const at::Tensor& tensor = value.tensor;
  const bool is_dense = value.kind != Kind::tensor ||
                        (tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
                         !tensor.is_nested() && !tensor.is_quantized());
  if (value.kind == Kind::other || !is_dense)
    throw Unsplittable(place + " is a " + value.text + ", and no dense CPU tensor, number or text");
  for (const Value& item : value.items) require_plain(item, place + item.key);
}

Value part_of(const Value& value, std::int64_t start, std::int64_t count) {
  Value part = without_items(value);
  if (!value.has_rows) {
    for (const Value& item : value.items) part.items.push_back(part_of(item, start, count));
  } else if (value.kind == Kind::tensor) {
    part.tensor = value.tensor.narrow(0, start, count);
  } else {
    part.items.assign(value.items.begin() + start, value.items.begin() + start + count);
  }
  return part;
}

Value copy_of(const Value& value, const Rows& rows) {
  Value copy = without_items(value);
  if (!value.has_rows) {
    if (value.kind == Kind::tensor && value.tensor.nbytes() <= max_bytes_copied_whole)
      copy.tensor = value.tensor.clone();
    for (const Value& item : value.items) copy.items.push_back(copy_of(item, rows));
  } else if (value.kind == Kind::tensor) {
    std::vector<at::Tensor> tensors;
    tensors.reserve(rows.size());
    for (const std::int64_t row : rows) tensors.push_back(value.tensor.narrow(0, row, 1));
    copy.tensor = at::cat(tensors);
  } else {
    for (const std::int64_t row : rows) copy.items.push_back(value.items[row]);
    walk(copy, [](Value& each) {
      if (each.kind == Kind::tensor) each.tensor = each.tensor.clone();
      return true;
    });
  }
  return copy;
}

Extremes extremes_of(const Value& inputs, std::int64_t rows) {
  enum Measure : std::uint8_t { elements, last_dims, integers, floats, measures };
  std::vector<std::array<double, measures>> scores(rows);
  std::string sizes;
  walk(inputs, [&](const Value& value) {
    if (value.kind == Kind::tensor)
      sizes += c10::str(value.tensor.dtype(), value.tensor.sizes().slice(value.has_rows ? 1 : 0));
    sizes += value.key + value.text;
    if (!value.has_rows) return true;
    const bool has_scores = value.kind == Kind::tensor && !value.tensor.is_complex();
    const at::Tensor own =
        has_scores ? scores_of(value.tensor).to(at::kDouble).nan_to_num() : at::Tensor();
    for (std::int64_t row = 0; row < rows; ++row) {
      auto& score = scores[row];
      if (has_scores) {
        score[elements] += static_cast<double>(value.tensor.numel()) / static_cast<double>(rows);
        score[value.tensor.is_floating_point() ? floats : integers] += own.data_ptr<double>()[row];
      }
      if (value.kind != Kind::list) continue;
      walk(value.items[row], [&](const Value& part) {
        const bool is_tensor = part.kind == Kind::tensor;
        const std::int64_t length = part.kind == Kind::plain ? std::ssize(part.text) : 1;
        score[elements] += static_cast<double>(is_tensor ? part.tensor.numel() : length);
        if (length_of(part) > 0 && is_tensor) score[last_dims] += part.tensor.size(-1);
        if (part.kind == Kind::number) score[integers] += std::atof(part.text.c_str());
        return true;
      });
    }
    return false;
  });
  const auto [least, most] = std::ranges::minmax_element(scores);
  for (const Measure measure : {elements, last_dims, integers})
    sizes += c10::str(' ', (*most)[measure]);
  return {least - scores.begin(), most - scores.begin(), std::hash<std::string>()(sizes),
          static_cast<std::int64_t>((*most)[elements])};
}

Value make_room_for(const Value& part, std::int64_t count, const Value& other,
                    std::int64_t other_count, std::int64_t rows) {
  std::map<const void*, at::Tensor> made;  // A tensor that the output holds twice is made once.
  const auto make = [&](const auto& self, const Value& own, const Value* twin) -> Value {
    Value whole = without_items(own);
    whole.has_rows = own.kind == Kind::tensor || (length_of(own) == count && twin != nullptr &&
                                                  length_of(*twin) == other_count);
    if (own.kind == Kind::tensor && length_of(own) == count) {
      at::Tensor& tensor = made[own.tensor.unsafeGetTensorImpl()];
      std::vector<std::int64_t> sizes = own.tensor.sizes().vec();
      sizes[0] = rows;
      if (!tensor.defined())
        tensor = at::empty(sizes, own.tensor.options(), own.tensor.suggest_memory_format());
      whole.tensor = tensor;
    }
    for (std::size_t index = 0; !whole.has_rows && index < own.items.size(); ++index) {
      const bool has_twin = twin != nullptr && index < twin->items.size();
      whole.items.push_back(self(self, own.items[index], has_twin ? &twin->items[index] : nullptr));
    }
    return whole;
  };
  return make(make, part, &other);
}

void fill(Value& joined, const Value& part, std::int64_t start, std::int64_t count) {
  std::map<const void*, const void*> written;
  fill_at(joined, part, start, count, "output", written);
}

bool row_agrees(const Value& joined, std::int64_t row, const Value& output, std::int64_t its_row) {
  if (joined.kind != output.kind || joined.text != output.text) return false;
  if (!joined.has_rows) {
    return std::ranges::equal(joined.items, output.items, [&](const Value& own, const Value& its) {
      return row_agrees(own, row, its, its_row);
    });
  }
  if (its_row >= length_of(output)) return false;
  return joined.kind == Kind::list
             ? agree(joined.items[row], output.items[its_row], true)
             : tensors_agree(joined.tensor[row], output.tensor[its_row], true);
}

bool are_equal(const Value& one, const Value& other) {
  return agree(one, other, false);
}

}  // namespace memplan::detail
