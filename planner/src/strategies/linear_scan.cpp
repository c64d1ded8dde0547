// Poletto and Sarkar's sweep: visit buffers as they start, after releasing those that have ended.
// It takes O(n log n) on any input, so it heeds only a stop request. Gaps go unused, and free
// buffers lie above all pins.

#include <map>
#include <memory_resource>
#include <set>

#include "order.h"
#include "strategies/built_in.h"

namespace memplan {
namespace {

class FreeRegions {
 public:
  explicit FreeRegions(Bytes top) : top_(top) {}

  // Takes from the tightest region that fits, or else from the top.
  Bytes take(Bytes size, Bytes alignment) {
    auto region = by_size_.lower_bound({size, 0});
    if (region != by_size_.end() &&
        align_up(region->second, alignment) + size > region->second + region->first) {
      region = by_size_.lower_bound({size + alignment - 1, 0});
    }
    const bool grows = region == by_size_.end();
    const Bytes begin = grows ? top_ : region->second;
    const Bytes offset = align_up(begin, alignment);
    if (grows) {
      top_ = offset + size;
    } else {
      const Bytes end = begin + region->first;
      remove(by_begin_.find(begin));
      insert(offset + size, end);
    }
    insert(begin, offset);
    return offset;
  }

  void release(Bytes begin, Bytes end) {
    auto next = by_begin_.lower_bound(end);
    if (next != by_begin_.end() && next->first == end) {
      end = next->second;
      next = remove(next);
    }
    if (next != by_begin_.begin() && std::prev(next)->second == begin) {
      --next;
      begin = next->first;
      remove(next);
    }
    if (end == top_) {
      top_ = begin;
    } else {
      insert(begin, end);
    }
  }

 private:
  using Ends = std::pmr::map<Bytes, Bytes>;

  void insert(Bytes begin, Bytes end) {
    if (begin == end) return;
    by_begin_.emplace(begin, end);
    by_size_.emplace(end - begin, begin);
  }

  Ends::iterator remove(Ends::iterator region) {
    by_size_.erase({region->second - region->first, region->first});
    return by_begin_.erase(region);
  }

  Bytes top_;  // All from here up is free, and no region touches it.
  std::pmr::unsynchronized_pool_resource nodes_{std::pmr::new_delete_resource()};
  Ends by_begin_{&nodes_};
  std::pmr::set<std::pair<Bytes, Bytes>> by_size_{&nodes_};
};

}  // namespace

Solution plan_linear_scan(const Problem& problem) {
  const std::span<const Buffer> buffers = problem.buffers;
  Offsets offsets(buffers.size());
  FreeRegions regions(place_pins(buffers, offsets));
  std::vector<Index> starts = order_by(buffers.size(), [&](Index i) { return buffers[i].lower; });
  std::erase_if(starts, [&](Index i) {
    return buffers[i].pinned_offset || buffers[i].size == 0 || buffers[i].lower == buffers[i].upper;
  });
  std::vector<Index> ends = starts;
  stable_sort_by(ends, [&](Index i) { return buffers[i].upper; });
  auto ended = ends.begin();
  for (const Index i : starts) {
    if (problem.stop.stop_requested()) return {};
    for (; buffers[*ended].upper <= buffers[i].lower; ++ended) {
      regions.release(offsets[*ended], offsets[*ended] + buffers[*ended].size);
    }
    offsets[i] = regions.take(buffers[i].size, buffers[i].alignment);
  }
  return {std::move(offsets)};
}

}  // namespace memplan
