#include "request.h"

#include <ATen/Parallel.h>
#include <ATen/core/Dict.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/ScalarTypeToTypeMeta.h>

#include "base/hash.h"
#include "memplan/torch_compat.h"

namespace memplan::detail {
namespace {

// Containers can hold themselves, and a long one should not slow the request down.
constexpr int max_depth = 8;
constexpr int max_values = 4096;

// Saved plans hold the digest, so it uses nothing that varies between processes or versions.
class Digest {
 public:
  InputShape shape;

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
    } else if (value.isTuple()) {
      mix(shape.structure, tuple);
      add_all(value.toTupleRef().elements(), depth + 1);
    } else if (value.isList()) {
      add_list(value.toListRef(), depth);
    } else if (value.isGenericDict()) {
      mix(shape.structure, dict);
      for (const auto& entry : value.toGenericDict()) {
        if (values_left_ > 0) add(entry.value(), depth + 1);
      }
    } else if (value.isBool()) {
      mix(shape.structure, flag << 8 | static_cast<int>(value.toBool()));
    } else {
      mix(shape.structure, value.isNone() ? none : other);
    }
  }

  // A list of numbers is data, and its length a size. A list of tensors is structure.
  void add_list(c10::ArrayRef<c10::IValue> items, int depth) {
    mix(shape.structure, list);
    mix(shape.sizes, items.size());
    if (!items.empty() && (items[0].isScalar() || items[0].isString())) {
      shape.elements += items.size();
    } else {
      add_all(items, depth + 1);
    }
  }

  void add_tensor(const c10::TensorImpl* impl) {
    mix(shape.structure, tensor);
    // The others have no plain sizes and strides to read.
    if (!impl->has_storage() || impl->key_set().has(c10::DispatchKey::NestedTensor) ||
        impl->is_python_dispatch()) {
      return;
    }
    mix(shape.structure,
        static_cast<std::uint64_t>(c10::typeMetaToScalarType(impl->dtype())) << 8 | impl->dim());
    const bool dense = impl->is_contiguous();
    mix(shape.unit_dims, dense ? 0 : impl->is_non_overlapping_and_dense() ? 1 : 2);
    for (std::int64_t dim = 0; dim < impl->dim(); ++dim) {
      const std::int64_t size = impl->size(dim);
      mix(shape.sizes, size);
      mix(shape.unit_dims, std::min<std::int64_t>(size, 2));
      if (!dense && dim > 0)
        mix(shape.unit_dims, impl->stride(dim) > impl->stride(dim - 1) ? 1 : 0);
    }
    shape.elements += impl->numel();
  }

  int values_left_ = max_values;
};

}  // namespace

Request request_of(Inputs inputs) {
  Digest digest;
  digest.add_all(inputs, 0);
  return {digest.shape, at::get_num_threads()};
}

Environment current_environment() {
  return {TORCH_VERSION, at::get_num_threads()};
}

}  // namespace memplan::detail
