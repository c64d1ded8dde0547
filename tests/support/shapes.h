#pragma once

#include <functional>
#include <numeric>

#include "support/programs.h"

namespace memplan::test {

/// One float tensor, digested as LibTorch's would be.
inline InputShape tensor_of(const std::vector<std::int64_t>& dims) {
  InputShape shape{.structure = 1, .elements = 1, .tensors = {{"float32", dims}}};
  for (const std::int64_t size : dims) {
    detail::mix(shape.sizes, size);
    detail::mix(shape.unit_dims, std::min<std::int64_t>(size, 2));
    shape.elements *= size;
  }
  return shape;
}

/// Each size is made, read by the next and freed. The last is the output.
inline Program pipeline(const std::vector<std::int64_t>& sizes) {
  Program program;
  for (int id = 0; id < std::ssize(sizes); ++id) {
    program.push_back({Action::allocate, id, static_cast<std::uint64_t>(sizes[id])});
    if (id > 0) program.push_back({Action::free, id - 1});
  }
  return program;
}

/// The most bytes that a program holds at once, with or without what it never frees.
inline std::uint64_t peak_of(const Program& program, bool with_outputs = true) {
  std::map<int, std::uint64_t> live;
  std::uint64_t bytes = 0;
  std::uint64_t peak = 0;
  for (const Action& action : program) {
    const auto frees_it = [&](Action other) {
      return other.id == action.id && other.kind != Action::allocate;
    };
    if (action.kind != Action::allocate) {
      bytes -= live[action.id];
    } else if (with_outputs || std::ranges::any_of(program, frees_it)) {
      peak =
          std::max(peak, bytes += live[action.id] = detail::round_up(action.size, slot_alignment));
    }
  }
  return peak;
}

}  // namespace memplan::test
