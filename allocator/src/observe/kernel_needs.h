#pragma once

#include <array>
#include <boost/container/static_vector.hpp>
#include <cstdint>

namespace memplan::detail {

/// How much of oneDNN's cache one model's traffic can use. The cache drops the least recently used,
/// so a shape finds its kernels if few other shapes came since it last did.
class KernelNeeds {
 public:
  /// oneDNN's default capacity.
  static constexpr std::uint64_t full_cache = 1024;

  /// The integers count kernels.
  struct Estimate {
    std::uint64_t wanted = 0;    ///< With fewer, runs would take longer than with a full cache.
    std::uint64_t least = 0;     ///< With fewer, even a single repeated shape would take longer.
    std::uint64_t made = 0;      ///< For all shapes so far.
    double repeating_share = 0;  ///< The share of runs that gain from more than `least`.
  };

  void note_run(std::uint64_t identity);
  void note_kernels_of_a_shape(std::uint64_t kernels);
  /// What a stored plan recorded. It counts until this process has seen enough traffic.
  void note_stored(std::uint64_t wanted);

  Estimate estimate() const;
  std::uint64_t distinct_shapes() const { return shapes_.size(); }

 private:
  static constexpr std::size_t max_shapes = 256;

  boost::container::static_vector<std::uint64_t, max_shapes> shapes_;  // The latest first.
  std::array<std::uint32_t, max_shapes> repeats_{};  // By how many other shapes came between.
  std::uint64_t runs_ = 0;                           // It is halved whenever repeats_ is.
  std::uint64_t new_shapes_ = 0;
  std::uint64_t kernels_ = 0;
  std::uint64_t stored_ = 0;
};

}  // namespace memplan::detail
