#include "sizing/run_shape.h"

#include <algorithm>

namespace memplan::detail {

RunShape::RunShape(const InputShape& shape, int its_threads)
    : digest{shape.structure, shape.unit_dims, shape.sizes, shape.elements}, threads(its_threads) {
  for (const InputTensor& tensor : shape.tensors) add_tensor(tensor.dtype, tensor.dims);
}

void RunShape::add_tensor(std::string_view dtype, Dims sizes) {
  tensors_.push_back({dtype, sizes.size()});
  mix(kinds_hash_, std::hash<std::string_view>()(dtype) + sizes.size());
  for (const std::int64_t size : sizes) {
    mix(dims_hash_, dims_.emplace_back(std::clamp<std::int64_t>(size, 0, max_dim)));
  }
}

InputShape RunShape::shape() const {
  InputShape shape = digest;
  auto dim = dims_.begin();
  for (const auto [dtype, rank] : tensors_) {
    shape.tensors.push_back({std::string(dtype), {dim, dim + rank}});
    dim += rank;
  }
  return shape;
}

}  // namespace memplan::detail
