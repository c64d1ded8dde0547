#pragma once

#include <string>

namespace memplan::cli {

/// How far outputs are from others, where split_batches may change their last bits.
struct Difference {
  double share = 0;  ///< The largest, as a share of the largest value in its tensor.
  bool is_rounding = true;

  /// Takes in two files from the order "dump". Throws Error if one cannot be read.
  void add(const std::string& path, const std::string& reference_path);
};

}  // namespace memplan::cli
