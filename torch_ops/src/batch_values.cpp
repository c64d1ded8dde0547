#include "batch_values.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

#include "memplan/part_sizer.h"

namespace memplan::detail {
namespace {

using c10::IValue;
using Change = std::function<IValue(const std::string& place, const IValue& leaf)>;
using LeafTest = std::function<bool(const std::string& place, const IValue& list)>;
using Leaves = std::vector<std::pair<std::string, IValue>>;

// An image has at most this many channels, so a larger first dimension is more likely a batch.
constexpr std::int64_t max_channels = 4;

// Rebuilds tuples, dicts and lists around changed leaves. A list that passes the test is a leaf.
IValue map_leaves(const IValue& value, const std::string& place, const LeafTest& is_leaf,
                  const Change& change) {
  const auto map_item = [&](const IValue& key, const IValue& item) {
    std::ostringstream inner;
    inner << place << '[' << (key.isString() ? "'" + key.toStringRef() + "'" : c10::str(key))
          << ']';
    return map_leaves(item, inner.str(), is_leaf, change);
  };
  if (value.isTuple()) {
    std::vector<IValue> items;
    for (const IValue& item : value.toTupleRef().elements()) {
      items.push_back(map_item(static_cast<std::int64_t>(items.size()), item));
    }
    const auto type = value.toTupleRef().type();
    return type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                          : c10::ivalue::Tuple::create(std::move(items));
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict dict = value.toGenericDict();
    c10::impl::GenericDict changed(dict.keyType(), dict.valueType());
    for (const auto& entry : dict)
      changed.insert(entry.key(), map_item(entry.key(), entry.value()));
    return changed;
  }
  if (!value.isList() || is_leaf(place, value)) return change(place, value);
  c10::impl::GenericList changed(value.toList().elementType());
  for (const IValue& item : value.toListRef()) {
    changed.push_back(map_item(static_cast<std::int64_t>(changed.size()), item));
  }
  return changed;
}

LeafTest is_among(const Places& places) {
  return [&places](const std::string& place, const IValue&) { return places.contains(place); };
}

Leaves leaves_of(const IValue& value, const std::string& root, const LeafTest& is_leaf) {
  Leaves leaves;
  map_leaves(value, root, is_leaf, [&](const std::string& place, const IValue& leaf) {
    return leaves.emplace_back(place, leaf).second;
  });
  return leaves;
}

Leaves all_leaves_of(const IValue& value, const std::string& root = {}) {
  return leaves_of(value, root, is_among({}));
}

bool is_plain(const IValue& leaf) {
  if (!leaf.isTensor())
    return leaf.isNone() || leaf.isScalar() || leaf.isString() || leaf.isDevice();
  const at::Tensor& tensor = leaf.toTensor();
  return tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_quantized();
}

void require_plain(const IValue& value, const std::string& root) {
  for (const auto& [place, leaf] : all_leaves_of(value, root)) {
    if (!is_plain(leaf)) throw Unsplittable(place + " is no plain CPU tensor, number or text");
  }
}

// The first dimension of a tensor, or the length of a list. Otherwise it is -1.
std::int64_t length_of(const IValue& leaf) {
  if (leaf.isList()) return std::ssize(leaf.toListRef());
  return leaf.isTensor() && leaf.toTensor().dim() > 0 ? leaf.toTensor().size(0) : -1;
}

// As a list of feature maps does, and a list of images does not.
bool holds_batches(const IValue& list) {
  const auto items = list.toListRef();
  return std::ranges::all_of(items, [&](const IValue& item) {
    return item.isTensor() && item.toTensor().dim() > 1 && length_of(item) == length_of(items[0]) &&
           length_of(item) > max_channels && length_of(item) >= std::ssize(items);
  });
}

IValue row_of(const IValue& leaf, std::int64_t row) {
  return leaf.isList() ? leaf.toListRef()[row] : IValue(leaf.toTensor().narrow(0, row, 1));
}

IValue rows_in(const IValue& leaf, std::int64_t start, std::int64_t count) {
  if (leaf.isTensor()) return leaf.toTensor().narrow(0, start, count);
  c10::impl::GenericList items(leaf.toList().elementType());
  for (const IValue& item : leaf.toListRef().slice(start, count)) items.push_back(item);
  return items;
}

IValue cloned(const IValue& value) {
  return map_leaves(value, {}, is_among({}), [](const std::string&, const IValue& leaf) {
    return leaf.isTensor() ? IValue(leaf.toTensor().clone()) : leaf;
  });
}

std::vector<IValue> items_of(const IValue& tuple) {
  return tuple.toTupleRef().elements().vec();
}

bool tensors_agree(const at::Tensor& one, const at::Tensor& other, bool allows_rounding) {
  if (one.sizes() != other.sizes() || one.scalar_type() != other.scalar_type()) return false;
  if (one.equal(other)) return true;
  if (!one.is_floating_point() && !one.is_complex()) return false;
  if (!allows_rounding && !one.sum().isnan().item<bool>()) return false;
  const double share = allows_rounding ? rounding_share_of(one.scalar_type()) : 0;
  const auto largest = one.abs().nan_to_num(0, 0, 0).max().item<double>();
  return one.allclose(other, 0, share * largest, true);
}

}  // namespace

bool values_agree(const IValue& one, const IValue& other, bool allows_rounding) {
  const auto agree = [&](const auto& left, const auto& right) {
    if (left.first != right.first || left.second.isTensor() != right.second.isTensor())
      return false;
    return left.second.isTensor()
               ? tensors_agree(left.second.toTensor(), right.second.toTensor(), allows_rounding)
               : left.second == right.second;
  };
  return std::ranges::equal(all_leaves_of(one), all_leaves_of(other), agree);
}

Batch::Batch(const std::vector<IValue>& inputs) : inputs_(c10::ivalue::Tuple::create(inputs)) {
  const auto holds_rows = [](const std::string&, const IValue& list) {
    return !holds_batches(list);
  };
  for (const auto& [place, leaf] : leaves_of(inputs_, {}, holds_rows)) {
    if (length_of(leaf) < 0 || (leaf.isList() && leaf.toListRef()[0].isScalar())) continue;
    rows_ = length_of(leaf);
    break;
  }
  const auto has_a_row_each = [&](const std::string&, const IValue& list) {
    return length_of(list) == rows_ && !holds_batches(list);
  };
  for (const auto& [place, leaf] : leaves_of(inputs_, {}, has_a_row_each)) {
    leaves_.push_back(leaf);
    kind_ += place + (is_split(leaf) ? " split " : " whole ");
    if (leaf.isList()) {
      row_lists_.insert(place);
    } else if (leaf.isTensor()) {
      kind_ += c10::str(leaf.toTensor().scalar_type(), leaf.toTensor().dim());
    } else if (is_plain(leaf)) {
      kind_ += c10::str(leaf);
    }
  }
}

void Batch::require_plain_inputs() const {
  require_plain(inputs_, "input");
}

bool Batch::is_split(const IValue& leaf) const {
  return length_of(leaf) == rows_;
}

std::vector<std::int64_t> Batch::item_sizes(std::int64_t row) const {
  std::vector<std::int64_t> sizes;
  for (const IValue& list : leaves_) {
    if (!list.isList()) continue;
    for (const auto& [place, leaf] : all_leaves_of(row_of(list, row))) {
      if (leaf.isString()) sizes.push_back(std::ssize(leaf.toStringRef()));
      if (leaf.isTensor()) std::ranges::copy(leaf.toTensor().sizes(), std::back_inserter(sizes));
    }
  }
  return sizes;
}

std::int64_t Batch::largest_row() const {
  std::pair<double, std::int64_t> largest{0, 0};
  for (std::int64_t row = 0; row < rows_ && !row_lists_.empty(); ++row) {
    const std::vector<std::int64_t> sizes = item_sizes(row);
    const double volume = std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
    if (volume > largest.first) largest = {volume, row};
  }
  return largest.second;
}

std::string Batch::uneven_sizes(const std::vector<std::int64_t>& chosen) const {
  std::set<std::string> all;
  for (const std::int64_t row : chosen) all.insert(c10::str(c10::IntArrayRef(item_sizes(row))));
  return all.size() > 1 ? std::accumulate(all.begin(), all.end(), std::string()) : std::string();
}

std::string Batch::sizes_with(std::int64_t row) const {
  std::string sizes = c10::str(c10::IntArrayRef(item_sizes(row)));
  for (const IValue& leaf : leaves_) {
    if (leaf.isTensor()) sizes += c10::str(leaf.toTensor().sizes().slice(is_split(leaf) ? 1 : 0));
  }
  return sizes;
}

std::int64_t Batch::elements_with(std::int64_t row) const {
  std::int64_t elements = 0;
  for (const IValue& split : leaves_) {
    if (!is_split(split)) continue;
    for (const auto& [place, leaf] : all_leaves_of(row_of(split, row))) {
      if (leaf.isTensor()) elements += leaf.toTensor().numel();
    }
  }
  return elements;
}

// A model that pads its items to one size shows that on the extremes of shape and of size.
std::vector<std::int64_t> Batch::unlike_rows(std::size_t count) const {
  std::map<std::vector<std::int64_t>, std::int64_t> by_sizes;
  std::map<double, std::int64_t> by_aspect;
  for (std::int64_t row = 0; row < rows_ && !row_lists_.empty(); ++row) {
    const std::vector<std::int64_t> sizes = item_sizes(row);
    by_sizes.emplace(sizes, row);
    if (sizes.size() < 2) continue;
    by_aspect.emplace(static_cast<double>(sizes.back()) /
                          static_cast<double>(std::max<std::int64_t>(sizes.rbegin()[1], 1)),
                      row);
  }
  std::set<std::int64_t> chosen;
  const auto choose_ends = [&](const auto& ordered) {
    if (ordered.size() < 2) return;
    for (const std::int64_t row : {ordered.begin()->second, ordered.rbegin()->second}) {
      if (chosen.size() < count) chosen.insert(row);
    }
  };
  choose_ends(by_aspect);
  choose_ends(by_sizes);
  for (std::int64_t row = 0; row < rows_ && chosen.size() < count; row = next_unlike(row)) {
    chosen.insert(row);
  }
  if (chosen.size() < 2) chosen = {0, 1};
  return {chosen.begin(), chosen.end()};
}

// The first later row that differs, or rows_. Rows are all equal if each equals its neighbour.
std::int64_t Batch::next_unlike(std::int64_t row) const {
  const auto agree_up_to = [&](std::int64_t last) {
    return std::ranges::all_of(leaves_, [&](const IValue& leaf) {
      return !is_split(leaf) || values_agree(rows_in(leaf, row, last - row),
                                             rows_in(leaf, row + 1, last - row), false);
    });
  };
  if (row + 1 == rows_ || !agree_up_to(row + 1)) return row + 1;
  std::int64_t alike = row + 1;
  std::int64_t unlike = rows_;
  while (alike + 1 < unlike) {
    const std::int64_t middle = std::midpoint(alike, unlike);
    (agree_up_to(middle) ? alike : unlike) = middle;
  }
  return unlike;
}

std::vector<IValue> Batch::part(std::int64_t start, std::int64_t count) const {
  const auto cut = [&](const std::string&, const IValue& leaf) -> IValue {
    return is_split(leaf) ? rows_in(leaf, start, count) : leaf;
  };
  return items_of(map_leaves(inputs_, {}, is_among(row_lists_), cut));
}

std::vector<IValue> Batch::copy_of(const std::vector<std::int64_t>& chosen) const {
  const auto copy = [&](const std::string&, const IValue& leaf) -> IValue {
    if (!is_split(leaf)) return cloned(leaf);
    if (leaf.isList()) {
      c10::impl::GenericList items(leaf.toList().elementType());
      for (const std::int64_t row : chosen) items.push_back(cloned(row_of(leaf, row)));
      return items;
    }
    std::vector<at::Tensor> tensors;
    tensors.reserve(chosen.size());
    for (const std::int64_t row : chosen) tensors.push_back(row_of(leaf, row).toTensor());
    return at::cat(tensors);
  };
  return items_of(map_leaves(inputs_, {}, is_among(row_lists_), copy));
}

IValue Joiner::make_room_for(const IValue& leaf) const {
  if (leaf.isList()) return c10::impl::GenericList(leaf.toList().elementType());
  if (!leaf.isTensor()) return leaf;
  const at::Tensor& tensor = leaf.toTensor();
  std::vector<std::int64_t> sizes = tensor.sizes().vec();
  sizes[0] = rows_;
  return at::empty(sizes, tensor.options(), tensor.suggest_memory_format());
}

void Joiner::add(const IValue& output, std::int64_t count) {
  require_plain(output, "output");
  const Leaves leaves = leaves_of(output, "output", is_among(row_lists_));
  for (const auto& [place, leaf] : leaves) {
    if ((leaf.isTensor() || leaf.isList()) && length_of(leaf) != count) {
      throw Unsplittable(place + " does not have the batch as its first dimension");
    }
  }
  if (filled_ == 0) {
    joined_ =
        map_leaves(output, "output", is_among(row_lists_),
                   [&](const std::string&, const IValue& leaf) { return make_room_for(leaf); });
  }
  const Leaves wholes = leaves_of(joined_, "output", is_among(row_lists_));
  if (!std::ranges::equal(leaves, wholes, {}, &Leaves::value_type::first,
                          &Leaves::value_type::first)) {
    throw Unsplittable("the output's structure depends on the rows");
  }
  for (std::size_t index = 0; index < leaves.size(); ++index) {
    const auto& [place, leaf] = leaves[index];
    const IValue& whole = wholes[index].second;
    if (leaf.isList() && whole.isList()) {
      whole.toList().append(leaf.toList().copy());
    } else if (leaf.isTensor() && whole.isTensor() &&
               leaf.toTensor().scalar_type() == whole.toTensor().scalar_type() &&
               leaf.toTensor().sizes().slice(1) == whole.toTensor().sizes().slice(1)) {
      whole.toTensor().narrow(0, filled_, count).copy_(leaf.toTensor());
    } else if (leaf.isTensor() || whole.isTensor() || leaf != whole) {
      throw Unsplittable(place + " depends on the other rows of its batch");
    }
  }
  filled_ += count;
}

bool Joiner::has_unlike_rows() const {
  for (const auto& [place, leaf] : leaves_of(joined_, "output", is_among(row_lists_))) {
    for (std::int64_t row = 1; row < length_of(leaf); ++row) {
      if (!values_agree(row_of(leaf, 0), row_of(leaf, row), true)) return true;
    }
  }
  return false;
}

Places row_lists_in(const IValue& single, const IValue& whole, std::int64_t rows) {
  Places with_one;
  leaves_of(single, "output", [&](const std::string& place, const IValue& list) {
    if (length_of(list) == 1) with_one.insert(place);
    return false;
  });
  Places found;
  leaves_of(whole, "output", [&](const std::string& place, const IValue& list) {
    return length_of(list) == rows && with_one.contains(place) && found.insert(place).second;
  });
  return found;
}

}  // namespace memplan::detail
