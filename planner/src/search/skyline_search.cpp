#include "search/skyline_search.h"

#include "search/branching.h"

namespace memplan {
namespace {

constexpr std::uint64_t conflicts_per_restart = 200;
// Holds the undo trail to about 130 MB.
constexpr std::size_t max_trail = 3'500'000;

class SkylineSearch {
 public:
  SkylineSearch(const Packing& packing, std::uint64_t effort, SearchContext& context)
      : packing_(packing),
        budget_(context.budget),
        give_up_at_(budget_.spent() + effort),
        skyline_(packing, budget_),
        branching_(skyline_, context) {}

  Verdict run(std::vector<Bytes>& offsets) {
    for (Index s = 0; s < packing_.sections; ++s) {
      if (skyline_.remaining(s) > packing_.capacity) return Verdict::impossible;
    }
    Verdict verdict = Verdict::undecided;
    for (std::uint64_t restart = 1; verdict == Verdict::undecided && !spent(); ++restart) {
      skyline_.undo({});
      path_.clear();
      branching_.vary();
      verdict = descend(conflicts_per_restart * luby(restart));
    }
    if (verdict != Verdict::fits) return verdict;
    offsets.resize(packing_.items.size());
    for (Index i = 0; i < std::ssize(offsets); ++i) offsets[i] = skyline_.standing(i).resting;
    return verdict;
  }

 private:
  struct Step {
    Skyline::Mark before;
    Sections changed;
    Sections cause;                 // Why this step was the only way on; at least `changed`.
    std::optional<Index> untested;  // The item just placed, while barring it is still to try.
  };

  bool spent() { return budget_.spent() >= give_up_at_ || budget_.exhausted(); }

  Verdict descend(std::uint64_t conflicts) {
    while (!skyline_.unplaced().empty()) {
      if (conflicts == 0 || spent() || skyline_.mark().trail > max_trail) return Verdict::undecided;
      const std::optional<Conflict> conflict =
          std::visit([&](const auto& move) { return apply(move); }, branching_.next_move());
      if (!conflict) continue;
      --conflicts;
      branching_.note_conflict(conflict->section);
      if (!backjump(conflict->cause)) return Verdict::impossible;
    }
    return Verdict::fits;
  }

  std::optional<Conflict> apply(const Conflict& conflict) { return conflict; }

  std::optional<Conflict> apply(const RaiseValley& move) {
    path_.push_back({skyline_.mark(), move.valley, move.cause});
    return skyline_.raise(move.valley, move.height);
  }

  std::optional<Conflict> apply(const TryItem& move) {
    const Item& item = packing_.items[move.item];
    const Sections span{item.first, item.last};
    path_.push_back({skyline_.mark(), span, span});
    if (!item.pinned()) path_.back().untested = move.item;
    return skyline_.place(move.item);
  }

  // Returns to the latest open choice that bears on the conflict, and takes its other branch.
  bool backjump(Sections cause) {
    for (; !path_.empty(); path_.pop_back()) {
      Step& step = path_.back();
      if (!step.changed.meets(cause)) continue;
      cause.include(step.cause);
      if (!step.untested) continue;
      skyline_.undo(step.before);
      skyline_.bar(*step.untested);
      step.untested.reset();
      step.cause = cause;
      return true;
    }
    return false;
  }

  const Packing& packing_;
  Budget& budget_;
  std::uint64_t give_up_at_;
  Skyline skyline_;
  Branching branching_;
  std::vector<Step> path_;
};

}  // namespace

Verdict search_skyline(const Packing& packing, std::uint64_t effort, SearchContext& context,
                       std::vector<Bytes>& offsets) {
  return SkylineSearch(packing, effort, context).run(offsets);
}

}  // namespace memplan
