#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace memplan::cli {

/// One argument of a model, written `[dtype:]dims`, such as `int64:1..4,8..256`.
struct InputSpec {
  struct Dim {
    std::int64_t low = 0;
    std::int64_t high = 0;  ///< Inclusive.

    auto operator<=>(const Dim&) const = default;
  };

  std::string dtype = "float32";
  std::vector<Dim> dims;

  bool varies() const;
};

using Shape = std::vector<std::int64_t>;
using RangeMap = std::function<InputSpec::Dim(InputSpec::Dim)>;

/// Throws Error, naming the cause.
InputSpec parse_input_spec(std::string_view text);

/// The shapes of request `index` in a seeded stream. The n-th use of a range gets the same value
/// in every input, so that tokens and their mask agree. `part_of` may put another range in place of
/// each.
std::vector<Shape> draw_shapes(const std::vector<InputSpec>& specs, std::uint64_t seed,
                               std::uint64_t index, const RangeMap& part_of = std::identity());

}  // namespace memplan::cli
