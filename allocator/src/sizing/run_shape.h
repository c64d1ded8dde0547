#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "base/hash.h"
#include "memplan/trace.h"

namespace memplan::detail {

using Dims = std::span<const std::int64_t>;

/// What is known of a request before it runs. It is an InputShape in a form that needs no heap for
/// a few tensors.
class RunShape {
 public:
  /// Larger dimensions are cut to this, so that sums of them cannot overflow.
  static constexpr std::int64_t max_dim = std::int64_t{1} << 48;

  RunShape() = default;
  /// It must not outlive a shape that lists tensors.
  RunShape(const InputShape& shape, int its_threads);
  explicit RunShape(const Trace& trace) : RunShape(trace.shape, trace.environment.threads) {}

  /// `dtype` must outlive the request.
  void add_tensor(std::string_view dtype, Dims sizes);

  /// False without inputs, and for a trace from a version 1 file.
  bool has_dims() const { return !tensors_.empty(); }
  /// Those of all tensors, in order.
  Dims dims() const { return {dims_.data(), dims_.size()}; }

  /// Equal for requests that differ only in their dimensions and strides.
  std::uint64_t family() const {
    std::uint64_t hash = kinds_hash_;
    mix(hash, digest.structure);
    mix(hash, threads);
    return hash;
  }
  /// Equal within a family for the same dimensions and strides.
  std::uint64_t identity() const {
    std::uint64_t hash = dims_hash_;
    mix(hash, family());
    mix(hash, digest.unit_dims);
    mix(hash, digest.sizes);
    return hash;
  }

  InputShape shape() const;

  InputShape digest;  ///< It lists no tensors.
  int threads = 0;
  std::size_t unread_values = 0;  ///< Such as numbers, which sizes might follow.

  static constexpr std::size_t max_numbers = 8;
  /// The first arguments that are integers or floats, in order. They are in no digest, and may be
  /// negative, infinite or NaN.
  boost::container::small_vector<double, max_numbers> numbers;

 private:
  struct Tensor {
    std::string_view dtype;
    std::size_t rank;
  };

  boost::container::small_vector<Tensor, 4> tensors_;
  boost::container::small_vector<std::int64_t, 16> dims_;
  std::uint64_t kinds_hash_ = 0;
  std::uint64_t dims_hash_ = 0;
};

}  // namespace memplan::detail
