#include "compare/difference.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <optional>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

std::optional<double> next_number(std::istream& file) {
  double number = 0;
  file.read(reinterpret_cast<char*>(&number), sizeof number);
  return file ? std::optional(number) : std::nullopt;
}

}  // namespace

void Difference::add(const std::string& path, const std::string& reference_path) {
  std::ifstream own(path, std::ios::binary);
  std::ifstream reference(reference_path, std::ios::binary);
  if (!own || !reference) throw Error("cannot read the outputs that were written to " + path);
  for (std::optional<double> count; (count = next_number(reference)) == next_number(own);) {
    if (!count) return;
    const double allowed = next_number(reference).value_or(0);
    next_number(own);
    double largest = 0;
    double gap = 0;
    for (auto left = static_cast<std::size_t>(*count); left > 0; --left) {
      const double right = next_number(reference).value_or(0);
      const double given = next_number(own).value_or(HUGE_VAL);
      if (std::isfinite(right)) largest = std::max(largest, std::abs(right));
      if (given == right || (std::isnan(given) && std::isnan(right))) continue;
      gap = std::isfinite(given - right) ? std::max(gap, std::abs(given - right)) : HUGE_VAL;
    }
    if (gap > 0) share = std::max(share, gap / largest);
    is_rounding &= gap <= allowed * largest;
  }
  *this = {HUGE_VAL, false};  // The tensors differ in their number or their sizes.
}

}  // namespace memplan::cli
