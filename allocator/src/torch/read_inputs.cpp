#include "read_inputs.h"

#include <ATen/Parallel.h>
#include <ATen/core/Dict.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/ScalarTypeToTypeMeta.h>

#include <array>

#include "base/hash.h"
#include "memplan/torch_compat.h"

namespace memplan::detail {
namespace {

// Containers can hold themselves, and a long one should not slow the request down.
constexpr int max_depth = 8;
constexpr int max_values = 4096;

// The Python package passes an object as a tuple that starts with this.
constexpr std::string_view object_marker = "memplan.object";

bool is_marker(const c10::IValue& value) {
  return value.isString() && value.toStringRef() == object_marker;
}

bool is_object(const c10::IValue& value) {
  if (value.isObject()) return !value.isModule();
  if (!value.isTuple() || value.toTupleRef().elements().empty()) return false;
  return is_marker(value.toTupleRef().elements()[0]);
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

// Saved plans hold the digest, so it uses nothing that varies between processes or versions.
class Digest {
 public:
  RunShape request;

  template <class Values>
  void add_all(const Values& values, int depth) {
    for (const c10::IValue& value : values) {
      if (values_left_ == 0) return;
      add(value, depth);
    }
  }

 private:
  enum Tag : std::uint8_t { tensor = 1, tuple, list, dict, flag, none, other };

  void add(const c10::IValue& value, int depth) {
    --values_left_;
    if (depth > max_depth) return;
    if (value.isTensor()) {
      add_tensor(value.unsafeToTensorImpl());
    } else if (is_object(value)) {
      add_object(value, depth);
    } else if (value.isTuple()) {
      mix(shape_.structure, tuple);
      add_all(value.toTupleRef().elements(), depth + 1);
    } else if (value.isList()) {
      add_list(value.toListRef(), depth);
    } else if (value.isGenericDict()) {
      mix(shape_.structure, dict);
      for (const auto& entry : value.toGenericDict()) {
        if (values_left_ > 0) add(entry.value(), depth + 1);
      }
    } else if (value.isBool()) {
      mix(shape_.structure, flag << 8 | static_cast<int>(value.toBool()));
    } else {
      mix(shape_.structure, value.isNone() ? none : other);
      request.has_unread_values |= !value.isNone() && !is_marker(value);
    }
  }

  // Version 1 digests say nothing of what an object holds, so only the list of tensors does.
  void add_object(const c10::IValue& value, int depth) {
    const std::array before = {shape_.structure, shape_.unit_dims, shape_.sizes, shape_.elements};
    if (value.isObject()) {
      add_all(value.toObjectRef().slots(), depth + 1);
    } else {
      add_all(value.toTupleRef().elements(), depth + 1);
    }
    shape_ = {before[0], before[1], before[2], before[3]};
    mix(shape_.structure, other);
  }

  // A list of numbers is data, and its length a size. A list of tensors is structure.
  void add_list(c10::ArrayRef<c10::IValue> items, int depth) {
    mix(shape_.structure, list);
    mix(shape_.sizes, items.size());
    if (!items.empty() && (items[0].isScalar() || items[0].isString())) {
      request.has_unread_values = true;
      shape_.elements += items.size();
      request.add_tensor("list", std::array{std::ssize(items)});
    } else {
      add_all(items, depth + 1);
    }
  }

  void add_tensor(const c10::TensorImpl* impl) {
    mix(shape_.structure, tensor);
    // The others have no plain sizes and strides to read.
    if (!impl->has_storage() || impl->key_set().has(c10::DispatchKey::NestedTensor) ||
        impl->is_python_dispatch()) {
      request.has_unread_values = true;
      return;
    }
    mix(shape_.structure,
        static_cast<std::uint64_t>(c10::typeMetaToScalarType(impl->dtype())) << 8 | impl->dim());
    const bool dense = impl->is_contiguous();
    mix(shape_.unit_dims, dense ? 0 : impl->is_non_overlapping_and_dense() ? 1 : 2);
    for (std::int64_t dim = 0; dim < impl->dim(); ++dim) {
      const std::int64_t size = impl->size(dim);
      mix(shape_.sizes, size);
      mix(shape_.unit_dims, std::min<std::int64_t>(size, 2));
      if (!dense && dim > 0)
        mix(shape_.unit_dims, impl->stride(dim) > impl->stride(dim - 1) ? 1 : 0);
    }
    shape_.elements += impl->numel();
    request.add_tensor(name_of(impl->dtype()), {impl->sizes().data(), impl->sizes().size()});
  }

  InputShape& shape_ = request.digest;
  int values_left_ = max_values;
};

}  // namespace

RunShape read_inputs(Inputs inputs) {
  Digest digest;
  digest.add_all(inputs, 0);
  digest.request.threads = at::get_num_threads();
  return std::move(digest.request);
}

Environment current_environment() {
  return {TORCH_VERSION, at::get_num_threads()};
}

}  // namespace memplan::detail
