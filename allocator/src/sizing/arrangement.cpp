#include "sizing/arrangement.h"

#include <algorithm>
#include <map>

namespace memplan::detail {
namespace {

// This bounds the time to lay out a new shape, which may try them all.
constexpr std::size_t max_arrangements = 6;

}  // namespace

// Each buffer is tied to its neighbours among those live when it is made. Any two that are live
// together are then joined by a chain of such ties.
Arrangement::Arrangement(const Schedule& schedule) {
  using Kind = Schedule::Step::Kind;
  std::map<std::uint64_t, std::uint32_t> live;
  for (const Schedule::Step& step : schedule.steps) {
    if (step.kind == Kind::free) live.erase(step.range.begin);
    if (step.kind != Kind::slice) continue;
    const auto place = live.emplace(step.range.begin, step.id).first;
    supports_.push_back({step.id, place == live.begin() ? step.id : std::prev(place)->second});
    if (std::next(place) != live.end()) supports_.push_back({std::next(place)->second, step.id});
  }
  std::ranges::stable_sort(supports_, {},
                           [&](Support support) { return schedule.range_of(support.upper).begin; });
  supports_.shrink_to_fit();
}

std::uint64_t Arrangement::lay_out(std::span<const std::uint64_t> sizes,
                                   std::vector<std::uint64_t>& offsets) const {
  offsets.assign(sizes.size(), 0);
  const auto end_of = [&](std::uint32_t id) {
    return offsets[id] + round_up(sizes[id], slot_alignment);
  };
  std::uint64_t arena = 0;
  for (const auto [upper, lower] : supports_) {
    offsets[upper] = std::max(offsets[upper], upper == lower ? 0 : end_of(lower));
    arena = std::max(arena, end_of(upper));
  }
  return arena;
}

std::shared_ptr<const Arrangements::List> Arrangements::list() const {
  const std::lock_guard guard(mutex_);
  return list_;
}

// Of two that are added at once, one may be lost. It is found again if it is needed.
void Arrangements::add(const Schedule& schedule) {
  std::shared_ptr<const List> earlier = list();
  std::vector<std::uint64_t> offsets;
  for (const auto& known : *earlier) {
    if (known->lay_out(schedule.sizes, offsets) <= schedule.arena_bytes) return;
  }
  auto longer = std::make_shared<List>(1, std::make_shared<Arrangement>(schedule));
  longer->insert(longer->end(), earlier->begin(),
                 earlier->begin() + std::min(earlier->size(), max_arrangements - 1));
  const std::lock_guard guard(mutex_);
  list_ = std::move(longer);
}

}  // namespace memplan::detail
