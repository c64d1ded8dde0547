// Every buffer gets bytes of its own. This shows what reuse is worth.

#include <algorithm>

#include "strategies/built_in.h"

namespace memplan {

Bytes place_pins(std::span<const Buffer> buffers, Offsets& offsets) {
  std::uint64_t top = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i].pinned_offset) continue;
    offsets[i] = *buffers[i].pinned_offset;
    top = std::max(top, offsets[i] + buffers[i].size);
  }
  return static_cast<Bytes>(top);
}

Solution plan_naive(const Problem& problem) {
  Offsets offsets(problem.buffers.size());
  Bytes top = place_pins(problem.buffers, offsets);
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    if (buffer.pinned_offset) continue;
    offsets[i] = align_up(top, buffer.alignment);
    top = offsets[i] + buffer.size;
  }
  return {std::move(offsets)};
}

}  // namespace memplan
