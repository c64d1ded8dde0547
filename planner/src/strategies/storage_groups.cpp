// Buffers that never meet in time share one block, as large as the largest of them. PyTorch's
// Static Runtime and ExecuTorch plan this way. Gaps go unused, and the blocks lie above all pins.

#include <algorithm>

#include "order.h"
#include "strategies/built_in.h"
#include "strategies/occupancy.h"

namespace memplan {

Solution plan_storage_groups(const Problem& problem) {
  const std::span<const Buffer> buffers = problem.buffers;
  Budget budget(problem);
  const Timeline timeline(buffers);
  Occupancy occupancy(timeline, budget);  // Here one "byte" stands for one group.
  std::vector<std::vector<Index>> groups;
  for (const Index i :
       order_by(buffers.size(), [&](Index b) { return -static_cast<Bytes>(buffers[b].size); })) {
    const std::span<const Piece> pieces = timeline.pieces_of(i);
    if (buffers[i].pinned_offset || pieces.empty()) continue;
    if (budget.exhausted()) return {};
    const Piece lifetime[] = {{pieces.front().first, pieces.back().last, 0, 1}};
    const Bytes group = occupancy.free_offsets(lifetime).front().begin;
    occupancy.take(lifetime, group);
    if (group == std::ssize(groups)) groups.emplace_back();
    groups[group].push_back(i);
  }

  Offsets offsets(buffers.size());
  std::uint64_t top = place_pins(buffers, offsets);
  for (const std::vector<Index>& group : groups) {
    const Bytes block = top;
    for (const Index i : group) {
      offsets[i] = align_up(block, buffers[i].alignment);
      top = std::max(top, offsets[i] + buffers[i].size);
    }
  }
  return {std::move(offsets)};
}

}  // namespace memplan
