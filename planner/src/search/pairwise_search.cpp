// Keeps every buffer as low as the choices so far allow. While two pieces collide, it tries each
// of them on top. Only pairs that have collided are ever stored.

#include "search/pairwise_search.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

namespace memplan {
namespace {

constexpr std::uint64_t pairwise_restart_conflicts = 100;
constexpr std::size_t max_pairwise_trail = 3'500'000;

class PairwiseSearch {
 public:
  PairwiseSearch(std::span<const Buffer> buffers, const Timeline& timeline, Bytes capacity,
                 std::uint64_t effort, SearchContext& context)
      : buffers_(buffers),
        pieces_(timeline.pieces()),
        capacity_(capacity),
        context_(context),
        give_up_at_(context.budget.spent() + effort),
        carried_(buffers.size()),
        ranks_(buffers.size()),
        order_(pieces_.size()),
        topmost_(timeline.sections()),
        last_lift_(buffers.size(), -1) {
    std::iota(order_.begin(), order_.end(), 0);
    for (Index i = 0; i < std::ssize(buffers); ++i) {
      offsets_.push_back(buffers[i].pinned_offset.value_or(0));
      owners_.resize(owners_.size() + timeline.pieces_of(i).size(), i);
      const Bytes alignment = buffers[i].alignment;
      const Bytes factor = alignment / std::gcd(period_, alignment);
      period_ = period_ > unbounded / factor ? unbounded : period_ * factor;
    }
  }

  Verdict run(Offsets& offsets) {
    Verdict verdict = Verdict::undecided;
    for (std::uint64_t restart = 1; verdict == Verdict::undecided && !spent(); ++restart) {
      for (; !path_.empty(); path_.pop_back()) undo(path_.back());
      for (std::size_t i = 0; i < buffers_.size(); ++i) {
        const double length = static_cast<double>(buffers_[i].upper - buffers_[i].lower);
        ranks_[i] = -length * (1 + context_.uniform());
      }
      verdict = descend(pairwise_restart_conflicts * luby(restart));
    }
    if (verdict == Verdict::fits) offsets.assign(offsets_.begin(), offsets_.end());
    return verdict;
  }

 private:
  struct Step {
    Index below, above;  // Pieces.
    std::size_t trail;
    bool flipped = false;
    std::set<Index> culprits;  // The earlier steps that forced the flip.
  };

  struct Load {
    Index buffer;
    Index depth;  // The step that put it there.
    Bytes distance;
  };

  // A rise of one buffer. Lifts refer to one another by their place in the trail, or -1.
  struct Lift {
    Index buffer, depth;
    Index carrier_lift, earlier_lift;
    Bytes earlier_offset;
  };

  bool spent() {
    return context_.budget.spent() >= give_up_at_ || context_.budget.exhausted() ||
           trail_.size() > max_pairwise_trail;
  }
  Bytes bottom_of(Index piece) const { return offsets_[owners_[piece]] + pieces_[piece].begin; }
  Bytes top_of(Index piece) const { return offsets_[owners_[piece]] + pieces_[piece].end; }

  Verdict descend(std::uint64_t conflicts) {
    while (const std::optional<Step> step = lowest_collision()) {
      path_.push_back(*step);
      while (const std::optional<Index> too_high = apply_last_step()) {
        if (--conflicts == 0) return Verdict::undecided;
        if (!backjump(*too_high)) return Verdict::impossible;
      }
      if (spent()) return Verdict::undecided;
    }
    return Verdict::fits;
  }

  std::optional<Step> lowest_collision() {
    std::ranges::sort(order_, {}, [&](Index piece) {
      return std::tuple(bottom_of(piece), ranks_[owners_[piece]], piece);
    });
    std::ranges::fill(topmost_, -1);
    context_.budget.spend(40 * order_.size());
    for (const Index piece : order_) {
      context_.budget.spend(pieces_[piece].last - pieces_[piece].first);
      for (Index s = pieces_[piece].first; s < pieces_[piece].last; ++s) {
        const Index below = std::exchange(topmost_[s], piece);
        if (below >= 0 && top_of(below) > bottom_of(piece))
          return Step{below, piece, trail_.size()};
      }
    }
    return std::nullopt;
  }

  // Lifts the upper piece's buffer, and all that it carries. Returns a buffer that went too high.
  // It stops halfway if the effort is spent.
  std::optional<Index> apply_last_step() {
    const Step& step = path_.back();
    const Index base = owners_[step.below];
    const Bytes start = offsets_[base];
    carried_[base].push_back({owners_[step.above], static_cast<Index>(path_.size()) - 1,
                              pieces_[step.below].end - pieces_[step.above].begin});
    // The trail doubles as the queue of buffers whose loads need a look.
    std::size_t next = trail_.size();
    for (Index carrier = base; !spent(); carrier = trail_[next++].buffer) {
      context_.budget.spend(4 + 4 * carried_[carrier].size());
      for (const auto [i, depth, distance] : carried_[carrier]) {
        if (offsets_[carrier] + distance <= offsets_[i]) continue;
        trail_.push_back({i, depth, last_lift_[carrier], last_lift_[i], offsets_[i]});
        last_lift_[i] = static_cast<Index>(trail_.size()) - 1;
        offsets_[i] = align_up(offsets_[carrier] + distance, buffers_[i].alignment);
        const Bytes highest = capacity_ - static_cast<Bytes>(buffers_[i].size);
        if (buffers_[i].pinned_offset || offsets_[i] > highest) return i;
        // A cycle that lifts its own base by a whole period would lift it for ever.
        if (i == base && offsets_[i] - start >= period_) return i;
      }
      if (next == trail_.size()) break;
    }
    return std::nullopt;
  }

  // Flips the latest step that helped to lift the buffer and has not been flipped yet.
  bool backjump(Index too_high) {
    std::set<Index> culprits;
    for (Index lift = last_lift_[too_high]; lift >= 0; lift = trail_[lift].carrier_lift) {
      culprits.insert(trail_[lift].depth);
    }
    for (; !path_.empty(); path_.pop_back()) {
      Step& step = path_.back();
      undo(step);
      context_.budget.spend(20 + 20 * step.culprits.size());
      if (culprits.erase(static_cast<Index>(path_.size()) - 1) == 0) continue;
      culprits.merge(step.culprits);
      if (step.flipped) continue;
      step = {step.above, step.below, step.trail, true, std::move(culprits)};
      return true;
    }
    return false;
  }

  void undo(const Step& step) {
    carried_[owners_[step.below]].pop_back();
    for (; trail_.size() > step.trail; trail_.pop_back()) {
      const Lift& lift = trail_.back();
      offsets_[lift.buffer] = lift.earlier_offset;
      last_lift_[lift.buffer] = lift.earlier_lift;
    }
  }

  std::span<const Buffer> buffers_;
  std::span<const Piece> pieces_;
  Bytes capacity_;
  SearchContext& context_;
  std::uint64_t give_up_at_;
  Bytes period_ = 1;  // A common multiple of the alignments, or unbounded.
  std::vector<Bytes> offsets_;
  std::vector<std::vector<Load>> carried_;  // By buffer: those that must stay above it.
  std::vector<double> ranks_;               // By buffer: in a tie, the lower is tried below.
  std::vector<Index> owners_, order_, topmost_;
  std::vector<Lift> trail_;
  std::vector<Index> last_lift_;  // By buffer.
  std::vector<Step> path_;
};

}  // namespace

Verdict search_pairwise(std::span<const Buffer> buffers, const Timeline& timeline, Bytes capacity,
                        std::uint64_t effort, SearchContext& context, Offsets& offsets) {
  return PairwiseSearch(buffers, timeline, capacity, effort, context).run(offsets);
}

}  // namespace memplan
