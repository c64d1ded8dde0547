#include "read_inputs.h"

#include <ATen/Parallel.h>
#include <ATen/core/Dict.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/ScalarTypeToTypeMeta.h>

#include <array>
#include <cmath>

#include "base/hash.h"
#include "memplan/torch_compat.h"

namespace memplan::detail {
namespace {

enum class Tag : std::uint8_t { tensor = 1, tuple, list, dict, flag, none, other };

void mix_tag(RunShape& shape, Tag tag) {
  mix(shape.digest.structure, static_cast<std::uint64_t>(tag));
}

// As Python writes them. LibTorch's own names will do for the rare ones.
std::string_view name_of(caffe2::TypeMeta dtype) {
  using enum c10::ScalarType;
  static constexpr std::pair<c10::ScalarType, std::string_view> names[] = {
      {Float, "float32"},     {Long, "int64"}, {Double, "float64"}, {Half, "float16"},
      {BFloat16, "bfloat16"}, {Int, "int32"},  {Short, "int16"},    {Char, "int8"},
      {Byte, "uint8"},        {Bool, "bool"}};
  const c10::ScalarType type = c10::typeMetaToScalarType(dtype);
  for (const auto& [named, name] : names) {
    if (named == type) return name;
  }
  return c10::toString(type);
}

void read_value(const c10::IValue& value, int depth, ShapeBuilder& builder);

void read_values(c10::ArrayRef<c10::IValue> values, int depth, ShapeBuilder& builder) {
  for (const c10::IValue& value : values) {
    if (!builder.take_value()) return;
    read_value(value, depth, builder);
  }
}

bool is_data(const c10::IValue& value) {
  const auto items = value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>();
  return !items.empty() && (items[0].isScalar() || items[0].isString());
}

void read_value(const c10::IValue& value, int depth, ShapeBuilder& builder) {
  if (depth > ShapeBuilder::max_depth) return;
  if (value.isTensor()) {
    builder.add_tensor(*value.unsafeToTensorImpl());
  } else if (value.isObject() && !value.isModule()) {
    builder.add_object([&] { read_values(value.toObjectRef().slots(), depth + 1, builder); });
  } else if (is_data(value)) {
    builder.add_data_list(value.toListRef().size());
  } else if (value.isTuple() || value.isList() || value.isGenericDict()) {
    if (value.isTuple()) builder.begin_tuple();
    if (value.isList()) builder.begin_list(value.toListRef().size());
    if (value.isGenericDict()) builder.begin_dict();
    for_each_item(value, [&](const c10::IValue& /*key*/, const c10::IValue& item) {
      return builder.take_value() && (read_value(item, depth + 1, builder), true);
    });
  } else if (value.isBool()) {
    builder.add_flag(value.toBool());
  } else if (value.isNone()) {
    builder.add_none();
  } else {
    builder.add_unread();
    if (depth == 0 && value.isInt()) builder.note_number(static_cast<double>(value.toInt()));
    if (depth == 0 && value.isDouble()) builder.note_number(value.toDouble());
  }
}

const HostInputs* host_inputs_in(Inputs inputs) {
  if (inputs.size() != 1 || !inputs[0].isCapsule()) return nullptr;
  return dynamic_cast<const HostInputs*>(inputs[0].toCapsule().get());
}

}  // namespace

void ShapeBuilder::add_tensor(const c10::TensorImpl& tensor) {
  mix_tag(shape_, Tag::tensor);
  // The others have no plain sizes and strides to read.
  if (!tensor.has_storage() || tensor.key_set().has(c10::DispatchKey::NestedTensor) ||
      tensor.is_python_dispatch() || tensor.has_symbolic_sizes_strides()) {
    ++shape_.unread_values;
    return;
  }
  InputShape& digest = shape_.digest;
  mix(digest.structure,
      static_cast<std::uint64_t>(c10::typeMetaToScalarType(tensor.dtype())) << 8 | tensor.dim());
  const bool dense = tensor.is_contiguous();
  mix(digest.unit_dims, dense ? 0 : tensor.is_non_overlapping_and_dense() ? 1 : 2);
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    mix(digest.sizes, sizes[dim]);
    mix(digest.unit_dims, std::min<std::int64_t>(sizes[dim], 2));
    if (!dense && dim > 0) mix(digest.unit_dims, strides[dim] > strides[dim - 1] ? 1 : 0);
  }
  digest.elements += tensor.numel();
  shape_.add_tensor(name_of(tensor.dtype()), {sizes.data(), sizes.size()});
}

void ShapeBuilder::add_flag(bool flag) {
  mix(shape_.digest.structure, static_cast<std::uint64_t>(Tag::flag) << 8 | (flag ? 1U : 0U));
}

void ShapeBuilder::add_none() {
  mix_tag(shape_, Tag::none);
}

void ShapeBuilder::add_unread() {
  mix_tag(shape_, Tag::other);
  ++shape_.unread_values;
}

void ShapeBuilder::add_data_list(std::size_t length) {
  begin_list(length);
  ++shape_.unread_values;
  shape_.digest.elements += length;
  shape_.add_tensor("list", std::array{static_cast<std::int64_t>(length)});
}

// Version 1 digests say nothing of what an object holds, so only the list of tensors does.
void ShapeBuilder::add_object(c10::function_ref<void()> add_parts) {
  const InputShape before = shape_.digest;
  add_parts();
  shape_.digest = before;
  mix_tag(shape_, Tag::other);
}

void ShapeBuilder::begin_tuple() {
  mix_tag(shape_, Tag::tuple);
}

void ShapeBuilder::begin_list(std::size_t length) {
  mix_tag(shape_, Tag::list);
  mix(shape_.digest.sizes, length);
}

void ShapeBuilder::begin_dict() {
  mix_tag(shape_, Tag::dict);
}

void ShapeBuilder::note_number(double number) {
  if (shape_.numbers.size() < RunShape::max_numbers) shape_.numbers.push_back(number);
}

RunShape read_inputs(Inputs inputs) {
  RunShape shape;
  ShapeBuilder builder(shape);
  if (const HostInputs* const host = host_inputs_in(inputs)) {
    host->read(builder);
  } else {
    read_values(inputs, 0, builder);
  }
  shape.threads = at::get_num_threads();
  if (builder.values_left() == 0) ++shape.unread_values;
  return shape;
}

// The volume is the product of the numbers and of the tensors' elements together.
RequestSizes read_sizes(Inputs sizes) {
  constexpr auto most = static_cast<double>(RunShape::max_dim);
  RequestSizes read{.are_given = true};
  double product = 1;
  double elements = 0;
  for (const c10::IValue& size : sizes) {
    if (size.isTensor()) {
      const c10::TensorImpl& tensor = *size.unsafeToTensorImpl();
      read.values.insert(read.values.end(), tensor.sizes().begin(), tensor.sizes().end());
      elements += static_cast<double>(tensor.numel());
      continue;
    }
    if (!size.isInt() && !size.isDouble()) {
      throw Error("a request's sizes are numbers or tensors, and not " + size.tagKind());
    }
    const double number = size.isInt() ? static_cast<double>(size.toInt()) : size.toDouble();
    if (!(number >= 0 && number < HUGE_VAL)) {
      throw Error("a request's size is " + std::to_string(number) +
                  ", but must be finite and at least 0");
    }
    read.values.push_back(static_cast<std::uint64_t>(std::ceil(std::min(number, most))));
    product *= std::max(static_cast<double>(read.values.back()), 1.0);
  }
  if (read.values.size() > RequestSizes::max_values) {
    throw Error("a request has " + std::to_string(read.values.size()) + " sizes, but may have " +
                std::to_string(RequestSizes::max_values) + " at most");
  }
  read.lengths = read.values;
  read.volume = static_cast<std::uint64_t>(std::min(product * std::max(elements, 1.0), most));
  return read;
}

Environment current_environment() {
  return {TORCH_VERSION, at::get_num_threads()};
}

}  // namespace memplan::detail
