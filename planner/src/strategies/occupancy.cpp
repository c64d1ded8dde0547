#include "strategies/occupancy.h"

#include <algorithm>
#include <bit>

namespace memplan {
namespace {

// Scanning this many fragments costs about as much as the cache misses of a deeper tree.
constexpr Index max_piece_ends_in_chunk = 64;
// The work of reaching one list, in units of reading one range.
constexpr std::uint64_t list_work = 8;

}  // namespace

Occupancy::Occupancy(const Timeline& timeline, Budget& budget) : budget_(budget), free_(1) {
  std::vector<Index> piece_ends(timeline.sections());
  for (const Piece& piece : timeline.pieces()) {
    ++piece_ends[piece.first];
    ++piece_ends[piece.last - 1];
  }
  Index in_chunk = max_piece_ends_in_chunk;
  for (Index section = 0; section < timeline.sections(); ++section) {
    in_chunk += piece_ends[section];
    if (section == 0 || in_chunk > max_piece_ends_in_chunk) {
      chunk_start_.push_back(section);
      in_chunk = piece_ends[section];
    }
    chunk_of_.push_back(static_cast<Index>(chunk_start_.size()) - 1);
  }
  fragments_.resize(chunk_start_.size());
  for (std::vector<Piece>& fragments : fragments_)
    fragments.reserve(max_piece_ends_in_chunk * 2 / 3);
  leaves_ = static_cast<Index>(std::bit_ceil(chunk_start_.size()));
  nodes_.resize(2 * leaves_);
  chunk_start_.push_back(timeline.sections());
}

// Divides a piece's sections into whole nodes and at most two parts of chunks.
template <typename Whole, typename Part>
void Occupancy::split(const Piece& piece, Whole visit_node, Part visit_chunk) const {
  Index left = chunk_of_[piece.first];
  Index right = chunk_of_[piece.last - 1] + 1;
  if (chunk_start_[left] < piece.first) visit_chunk(left++);
  if (left < right && piece.last < chunk_start_[right]) visit_chunk(--right);
  for (left += leaves_, right += leaves_; left < right; left /= 2, right /= 2) {
    if (left % 2 == 1) visit_node(left++);
    if (right % 2 == 1) visit_node(--right);
  }
}

// Returns whether any byte was new.
bool Occupancy::add(Ranges& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  budget_.spend(list_work + (ranges.end() - first) / 8);
  if (first == ranges.end() || range.end < first->begin) {
    ranges.insert(first, range);
    return true;
  }
  if (first->begin <= range.begin && range.end <= first->end) return false;
  auto last = first + 1;
  while (last != ranges.end() && last->begin <= range.end) ++last;
  *first = {std::min(first->begin, range.begin), std::max((last - 1)->end, range.end)};
  ranges.erase(first + 1, last);
  return true;
}

void Occupancy::add_upwards(Index node, Range range) {
  while (node > 0 && add(nodes_[node].anywhere, range)) node /= 2;
}

void Occupancy::take(std::span<const Piece> pieces, Bytes offset) {
  for (const Piece& piece : pieces) {
    const Range range{offset + piece.begin, offset + piece.end};
    split(
        piece,
        [&](Index node) {
          add(nodes_[node].throughout, range);
          add_upwards(node, range);
        },
        [&](Index chunk) {
          std::vector<Piece>& fragments = fragments_[chunk];
          fragments.insert(std::ranges::upper_bound(fragments, range.begin, {}, &Piece::begin),
                           {piece.first, piece.last, range.begin, range.end});
          add_upwards(leaves_ + chunk, range);
        });
  }
}

// Removes from free_ the offsets at which the piece would meet a taken range.
void Occupancy::exclude(std::span<const Range> taken, const Piece& piece) {
  if (taken.empty()) return;
  budget_.spend(list_work + taken.size() + free_count_);
  // Each taken range splits at most one free range in two.
  narrowed_.resize(std::max(narrowed_.size(), free_count_ + taken.size() + 1));
  Range* out = narrowed_.data();
  auto next = taken.begin();
  for (Range range : std::span(free_).first(free_count_)) {
    for (; next != taken.end(); ++next) {
      const Range blocked{next->begin - piece.end + 1, next->end - piece.begin};
      if (blocked.begin >= range.end) break;
      *out = {range.begin, blocked.begin};
      out += blocked.begin > range.begin;
      range.begin = std::max(range.begin, blocked.end);
      if (range.begin >= range.end) break;
    }
    *out = range;
    out += range.begin < range.end;
  }
  free_count_ = out - narrowed_.data();
  free_.swap(narrowed_);
}

// Queries jump about in time, so on large problems each link from a section to its lists would
// miss the cache. Every stage here reads what an earlier call asked for.
void Occupancy::prefetch(std::span<const Piece> upcoming) const {
  constexpr int lowest_levels = 4;
  constexpr std::size_t cache_line = 64;
  if (upcoming.size() < 6) return;
  __builtin_prefetch(&chunk_of_[upcoming[5].first]);

  const Index later = chunk_of_[upcoming[3].first];
  __builtin_prefetch(&chunk_start_[later]);
  __builtin_prefetch(&fragments_[later]);
  for (int up = 0; up < lowest_levels; ++up) __builtin_prefetch(&nodes_[(leaves_ + later) >> up]);

  const Index sooner = chunk_of_[upcoming[1].first];
  const std::span<const std::byte> bytes = std::as_bytes(std::span(fragments_[sooner]));
  for (std::size_t at = 0; at < bytes.size(); at += cache_line) __builtin_prefetch(&bytes[at]);
  for (int up = 0; up < lowest_levels; ++up) {
    __builtin_prefetch(nodes_[(leaves_ + sooner) >> up].throughout.data());
  }
  __builtin_prefetch(nodes_[leaves_ + sooner].anywhere.data());
}

std::span<const Range> Occupancy::free_offsets(std::span<const Piece> pieces) {
  free_[0] = {0, unbounded};
  free_count_ = 1;
  for (const Piece& piece : pieces) {
    const Index left = leaves_ + chunk_of_[piece.first];
    const Index right = leaves_ + chunk_of_[piece.last - 1];
    split(
        piece, [&](Index node) { exclude(nodes_[node].anywhere, piece); },
        [&](Index chunk) {
          budget_.spend(list_work + fragments_[chunk].size());
          nearby_.resize(std::max(nearby_.size(), fragments_[chunk].size()));
          std::size_t count = 0;
          for (const Piece& other : fragments_[chunk]) {
            nearby_[count] = {other.begin, other.end};
            count += std::max(other.first, piece.first) < std::min(other.last, piece.last);
          }
          exclude(std::span(nearby_).first(count), piece);
        });
    for (int shift = std::countr_zero(static_cast<unsigned>(leaves_)); shift >= 0; --shift) {
      exclude(nodes_[left >> shift].throughout, piece);
      if (left >> shift != right >> shift) exclude(nodes_[right >> shift].throughout, piece);
    }
  }
  return std::span(free_).first(free_count_);
}

}  // namespace memplan
