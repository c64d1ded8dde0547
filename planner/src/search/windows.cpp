#include "search/windows.h"

#include "order.h"
#include "search/skyline_search.h"

namespace memplan {
namespace {

constexpr std::size_t block_size = 256;
constexpr Index first_margin = 4;

// The least work in which a search could place every item.
std::uint64_t descent_work(std::uint64_t items, Sections window) {
  return 2 * items * (items + window.last - window.first);
}

}  // namespace

Windows::Windows(std::span<const Buffer> buffers, const Timeline& timeline, SearchContext& context)
    : buffers_(buffers), sections_(timeline.sections()), context_(context) {
  const auto first_section = [&](Index i) {
    return timeline.pieces_of(i).empty() ? 0 : timeline.pieces_of(i).front().first;
  };
  entries_.reserve(buffers.size());
  for (const Index i : order_by(buffers.size(), first_section)) {
    const std::span<const Piece> pieces = timeline.pieces_of(i);
    if (pieces.empty()) continue;
    const Buffer& buffer = buffers[i];
    const Item item{pieces.front().first, pieces.back().last, static_cast<Bytes>(buffer.size),
                    static_cast<Bytes>(buffer.alignment),
                    buffer.pinned_offset ? static_cast<Bytes>(*buffer.pinned_offset) : no_pin};
    if (entries_.size() % block_size == 0) block_last_.push_back(0);
    block_last_.back() = std::max(block_last_.back(), item.last);
    entries_.push_back({item, i});
  }
}

Sections Windows::around(Sections centre, Index margin) const {
  return {std::max(0, centre.first - margin), std::min(sections_, centre.last + margin)};
}

std::vector<Windows::Entry> Windows::entries_meeting(Sections window) {
  std::vector<Entry> found;
  context_.budget.spend(block_last_.size());
  for (std::size_t block = 0; block < block_last_.size(); ++block) {
    if (block_last_[block] <= window.first) continue;
    context_.budget.spend(block_size);
    const std::size_t end = std::min(entries_.size(), (block + 1) * block_size);
    for (std::size_t i = block * block_size; i < end; ++i) {
      if (entries_[i].item.first >= window.last) return found;
      if (entries_[i].item.last > window.first) found.push_back(entries_[i]);
    }
  }
  return found;
}

// If the entries fit, each is pinned where it was placed. Two that meet outside the window also
// meet inside it, so cutting them to the window hides no overlap between them.
Verdict Windows::search(std::vector<Entry>& entries, Sections window, Bytes capacity,
                        std::uint64_t effort) {
  context_.budget.spend(20 * entries.size());
  if (descent_work(entries.size(), window) > effort) return Verdict::undecided;
  Packing packing{.sections = window.last - window.first, .capacity = capacity};
  for (const Entry& entry : entries) {
    Item& item = packing.items.emplace_back(entry.item);
    item.first = std::max(item.first, window.first) - window.first;
    item.last = std::min(item.last, window.last) - window.first;
  }
  std::vector<Bytes> offsets;
  const Verdict verdict = search_skyline(packing, effort, context_, offsets);
  for (std::size_t i = 0; i < offsets.size(); ++i) entries[i].item.pin = offsets[i];
  return verdict;
}

Verdict Windows::repair(Offsets& offsets, Bytes capacity, std::uint64_t effort) {
  context_.budget.spend(4 * entries_.size());
  for (const auto& [item, buffer] : entries_) {
    if (static_cast<Bytes>(offsets[buffer]) + item.size <= capacity) continue;
    const Verdict verdict = repair_around(item, offsets, capacity, effort);
    if (verdict != Verdict::fits) return verdict;
  }
  return Verdict::fits;
}

Verdict Windows::repair_around(const Item& item, Offsets& offsets, Bytes capacity,
                               std::uint64_t effort) {
  for (Index margin = first_margin; !context_.budget.exhausted(); margin *= 3) {
    Sections window = around({item.first, item.last}, margin);
    const bool whole = 2 * (window.last - window.first) > sections_;
    if (whole) window = {0, sections_};
    std::vector<Entry> entries;
    bool held_in_place = false;
    for (Entry entry : entries_meeting(window)) {
      if (entry.item.first < window.first || entry.item.last > window.last) {
        entry.item.pin = offsets[entry.buffer];
        if (entry.item.pin + entry.item.size > capacity) continue;  // Its own turn is to come.
        held_in_place = true;
      }
      entries.push_back(entry);
    }
    // A window that is held in place may have no solution, so it gets a smaller share.
    const std::uint64_t descent = descent_work(entries.size(), window);
    const std::uint64_t share = held_in_place ? std::max(effort / 32, 8 * descent) : effort;
    const Verdict verdict = search(entries, window, capacity, std::min(share, effort));
    if (verdict == Verdict::fits) {
      for (const Entry& entry : entries) offsets[entry.buffer] = entry.item.pin;
    }
    if (verdict == Verdict::fits || !held_in_place) return verdict;
    if (descent > effort) break;
  }
  return Verdict::undecided;
}

Verdict Windows::pin_core(Sections window, Bytes capacity, std::uint64_t effort,
                          std::vector<Buffer>& pinned) {
  std::vector<Entry> entries = entries_meeting(window);
  const Verdict verdict = search(entries, window, capacity, effort);
  if (verdict != Verdict::fits) return verdict;
  pinned.assign(buffers_.begin(), buffers_.end());
  for (const Entry& entry : entries) pinned[entry.buffer].pinned_offset = entry.item.pin;
  return verdict;
}

}  // namespace memplan
