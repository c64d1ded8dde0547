#include "replay/idle_buffers.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A smaller one is not worth a file.
constexpr std::uint64_t min_idle_bytes = 1 << 20;

}  // namespace

// Time is counted in large allocations, at which alone the load rises.
IdleBuffers::IdleBuffers(const Schedule& schedule, std::uint64_t memory_bytes)
    : sizes_(schedule.sizes), is_idle_(sizes_.size()) {
  std::vector<std::uint32_t> large;
  for (std::uint32_t slot = 0; slot < sizes_.size(); ++slot) {
    if (sizes_[slot] >= min_idle_bytes) large.push_back(slot);
  }
  std::vector<Range> lives;
  for (const std::uint32_t slot : large) {
    const Schedule::Slot& its = schedule.slots[slot];
    const auto end =
        its.free_step == 0 ? large.end() : std::ranges::lower_bound(large, its.next_after_free);
    lives.push_back({lives.size(), static_cast<std::uint64_t>(end - large.begin())});
  }
  std::ranges::stable_sort(lives, {}, &Range::size);
  std::vector<std::uint64_t> loads(large.size());
  for (const Range& life : lives) {
    const std::uint32_t slot = large[life.begin];
    const std::span during = std::span(loads).subspan(life.begin, life.size());
    is_idle_[slot] =
        std::ranges::any_of(during, [&](auto load) { return load + sizes_[slot] > memory_bytes; });
    if (is_idle_[slot]) continue;
    for (std::uint64_t& load : during) load += sizes_[slot];
  }
}

// A derived plan's size may be an upper bound.
bool IdleBuffers::is_next(std::uint64_t size) {
  if (next_ >= sizes_.size() || size > sizes_[next_]) {
    next_ = sizes_.size();
    return false;
  }
  return is_idle_[next_++] && size >= min_idle_bytes;
}

}  // namespace memplan::detail
