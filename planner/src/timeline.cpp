#include "timeline.h"

#include <algorithm>

#include "memplan/verify.h"
#include "order.h"

namespace memplan {

Timeline::Timeline(std::span<const Buffer> buffers) {
  std::vector<std::int64_t> lowers, uppers;
  const auto add = [&](std::int64_t lower, std::int64_t upper, Bytes begin, Bytes end) {
    if (lower == upper || begin == end) return;
    pieces_.push_back({.begin = begin, .end = end});
    lowers.push_back(lower);
    uppers.push_back(upper);
  };
  pieces_.reserve(buffers.size());
  lowers.reserve(buffers.size());
  uppers.reserve(buffers.size());
  starts_.push_back(0);
  for (const Buffer& buffer : buffers) {
    std::int64_t time = buffer.lower;
    for (const Gap& gap : buffer.gaps) {
      add(time, gap.lower, 0, buffer.size);
      add(gap.lower, gap.upper, gap.keep_begin, gap.keep_end);
      time = gap.upper;
    }
    add(time, buffer.upper, 0, buffer.size);
    starts_.push_back(static_cast<Index>(pieces_.size()));
  }

  // A section closes at each end that follows a start.
  const std::vector<Index> by_lower = order_by(lowers.size(), [&](Index i) { return lowers[i]; });
  auto starting = by_lower.begin();
  Bytes load = 0;
  for (const Index ending : order_by(uppers.size(), [&](Index i) { return uppers[i]; })) {
    const auto before = starting;
    for (; starting != by_lower.end() && lowers[*starting] < uppers[ending]; ++starting) {
      pieces_[*starting].first = sections();
      load += pieces_[*starting].end - pieces_[*starting].begin;
    }
    if (starting != before) loads_.push_back(load);
    pieces_[ending].last = sections();
    load -= pieces_[ending].end - pieces_[ending].begin;
  }
}

std::vector<Index> Timeline::busiest_sections() const {
  const Index none = sections();
  const auto busier = [&](Index a, Index b) {
    if (a == none || b == none || loads_[a] == loads_[b]) return std::min(a, b);
    return loads_[a] > loads_[b] ? a : b;
  };
  std::vector<Index> tree(2 * sections());  // A segment tree.
  std::iota(tree.begin() + sections(), tree.end(), 0);
  for (Index node = sections() - 1; node > 0; --node)
    tree[node] = busier(tree[2 * node], tree[2 * node + 1]);
  std::vector<Index> busiest(starts_.size() - 1, none);
  for (std::size_t i = 0; i < busiest.size(); ++i) {
    for (const Piece& piece : pieces_of(i)) {
      for (Index left = sections() + piece.first, right = sections() + piece.last; left < right;
           left /= 2, right /= 2) {
        if (left % 2 == 1) busiest[i] = busier(busiest[i], tree[left++]);
        if (right % 2 == 1) busiest[i] = busier(busiest[i], tree[--right]);
      }
    }
  }
  return busiest;
}

Bytes peak_of(std::span<const Buffer> buffers, std::span<const std::uint64_t> offsets) {
  std::uint64_t peak = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    peak = std::max(peak, offsets[i] + buffers[i].size);
  }
  return static_cast<Bytes>(peak);
}

std::uint64_t lower_bound_of(std::span<const Buffer> buffers) {
  validate_buffers(buffers);
  std::uint64_t bound = 0;
  for (const Buffer& buffer : buffers) {
    bound = std::max(bound, buffer.pinned_offset.value_or(0) + buffer.size);
  }
  const Timeline timeline(buffers);
  for (const std::uint64_t load : timeline.loads()) bound = std::max(bound, load);
  return bound;
}

}  // namespace memplan
