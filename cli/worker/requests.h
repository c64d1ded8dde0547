#pragma once

#include <ATen/core/Tensor.h>

#include "input_spec.h"
#include "worker/model.h"

namespace memplan::cli {

/// A seeded stream of requests. It is the same in every process, and drawing one allocates no
/// tensor memory.
class Requests {
 public:
  /// Throws Error if the inputs do not suit the model's parameters.
  Requests(const Job& job, const Model& model);

  /// Makes values for the largest shape of the ranges. at() and samples() need them.
  void prepare_stream();
  Arguments at(std::uint64_t index) const;

  /// A request with values of its own, or on the meta device with none.
  Arguments with_shapes(const std::vector<Shape>& shapes, c10::Device device) const;
  bool is_within_ranges(const std::vector<Shape>& shapes) const;

  /// Every saved request, or for ranges the largest, the smallest and random ones up to `count`.
  std::vector<Arguments> samples(int count) const;

 private:
  Arguments from_shapes(const std::vector<Shape>& shapes) const;
  Arguments fit_to_parameters(Arguments arguments) const;

  std::vector<c10::Argument> parameters_;
  std::uint64_t seed_;
  std::vector<InputSpec> specs_;
  std::vector<at::Tensor> values_;  // For each spec, enough for its largest shape.
  std::vector<Arguments> saved_;
};

/// Calls the model, and turns its failure into an Error that names the inputs.
c10::IValue call(const Model::Forward& forward, const Arguments& arguments);

/// Of all the tensors, wherever they lie.
std::uint64_t bytes_in(const Arguments& arguments);

/// Equal for outputs that are bit-identical.
std::uint64_t hash_output(const c10::IValue& output);

}  // namespace memplan::cli
