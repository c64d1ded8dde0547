#include "sizing/sizing.h"

#include <algorithm>

#include "memplan/error.h"
#include "sizing/layout.h"

namespace memplan::detail {
namespace {

// Enough to pin down strides and offsets in three variables. Until then every new shape is traced.
constexpr std::size_t samples_of_warm_up = 12;
// Past either, further samples come ever more slowly. The second is about 12 MB.
constexpr std::size_t samples_taken_freely = 40;
constexpr std::size_t events_kept_freely = 200'000;

// A run fits poorly if more than one in this many of its bytes found no slot. It is well below
// the 1% that is aimed at, as most runs have none.
constexpr std::uint64_t tolerated_stray_share = 200;
// Or if it left more than one in this many of its slots' bytes unused.
constexpr std::uint64_t tolerated_unused_share = 8;
// The trace of a poor run is what teaches, and such runs come in ones and twos among good ones.
constexpr std::uint32_t runs_traced_after_poor_one = 24;

// Derived schedules are kept for shapes that come again soon, within this many steps: 2 MB.
constexpr std::size_t max_recent_schedules = 32;
constexpr std::size_t max_recent_steps = 48'000;

// For kernels' scratch space, which grows in steps that small shapes do not show.
constexpr double extrapolation_margin = 1.04;

bool fits_poorly(const RunReport& run) {
  const Tally& tally = run.tally;
  const std::uint64_t bytes = tally.planned_bytes + tally.stray_bytes();
  const std::uint64_t slots = run.schedule->slot_bytes;
  const bool may_skip = run.schedule->may_loop || !run.schedule->visits.empty();
  return tally.stray_bytes() > bytes / tolerated_stray_share ||
         (!may_skip && bytes < slots - slots / tolerated_unused_share);
}

bool is_costly(const Family& family) {
  std::size_t events = 0;
  for (const auto& sample : family.samples()) events += sample->steps.size();
  return family.samples().size() >= samples_taken_freely || events >= events_kept_freely;
}

}  // namespace

bool Sizing::is_young(const Family& family) const {
  return family.samples().size() < std::min<std::uint64_t>(samples_of_warm_up, max_plans_);
}

Sizing::Offer Sizing::offer(const RunShape& request) {
  Lock lock(mutex_);
  auto found = families_.find(key_of(request));
  const bool is_own = found != families_.end();
  // Another thread count changes few sizes, so its family serves until this one has its own.
  if (!is_own) found = families_.lower_bound({request.family(), 0});
  if (found == families_.end() || found->first.first != request.family()) return {};
  Entry& entry = found->second;
  const bool is_due = entry.tracing.is_due();
  const bool is_settled = is_own && !is_young(*entry.family);
  const bool wants_trace = !is_settled || (is_due && entry.doubtful_runs > 0);

  const auto recent = std::ranges::find(recent_, request.identity(), &Derived::identity);
  if (recent != recent_.end()) {
    std::rotate(recent_.begin(), recent, recent + 1);
    return {recent_.front().schedule, wants_trace, {}, is_settled};
  }
  const std::shared_ptr<const Family> family = entry.family;
  const bool may_tighten = is_own && entry.tightening.is_due();
  lock.unlock();
  Offer offer = derive(request, *family);
  offer.wants_trace = wants_trace || !offer.schedule;
  offer.is_settled = is_settled && offer.schedule;
  if (!may_tighten) offer.loose.reset();
  return offer;
}

Sizing::Offer Sizing::derive(const RunShape& request, const Family& family) try {
  std::optional<Family::Forecast> forecast = family.forecast(request);
  if (!forecast) return {};
  Offer offer{lay_out(*forecast)};
  if (is_loose(*offer.schedule)) offer.loose = std::move(forecast);

  std::shared_ptr<const Schedule> dropped;  // Freed after the lock.
  const std::lock_guard guard(mutex_);
  if (offer.schedule->arena_bytes > largest_arena_bytes_) {
    largest_arena_bytes_ = offer.schedule->arena_bytes;
    its_bound_bytes_ = offer.schedule->bound_bytes;
  }
  recent_.insert(recent_.begin(), {request.identity(), offer.schedule});
  std::size_t steps = 0;
  for (const Derived& derived : recent_) steps += derived.schedule->steps.size();
  while (recent_.size() > max_recent_schedules || steps > max_recent_steps) {
    dropped = std::move(recent_.back().schedule);
    steps -= dropped->steps.size();
    recent_.pop_back();
  }
  return offer;
} catch (const Error&) {
  return {};  // The sizes are past the limits of any plan.
}

bool Sizing::observe(const RunShape& request, const RunReport& run) {
  const std::lock_guard guard(mutex_);
  const auto found = families_.find(key_of(request));
  if (found == families_.end()) return true;
  Entry& entry = found->second;
  const bool is_poor = run.replayed && fits_poorly(run);
  entry.doubtful_runs =
      is_poor ? runs_traced_after_poor_one : std::max(entry.doubtful_runs, 1U) - 1;
  entry.tracing.note_run(!is_poor);
  // The tally counts whole slots, and a young family's may be far too large.
  const std::uint64_t held = run.trace ? peak_bytes_of(*run.trace) : run.tally.peak_bytes;
  const bool held_more = static_cast<double>(held) >
                         extrapolation_margin * static_cast<double>(run.schedule->peak_bytes);
  if (held_more && held > entry.worst.held_bytes) {
    entry.worst_shape = request.shape();
    entry.worst = {held, run.schedule->peak_bytes};
  }
  if (!run.traced || is_young(*entry.family)) return true;
  if (is_poor && is_costly(*entry.family)) entry.tracing.back_off();
  return is_poor;
}

void Sizing::note_tightening(const RunShape& request, bool succeeded) {
  const std::lock_guard guard(mutex_);
  if (succeeded) {
    std::erase_if(recent_,
                  [&](const Derived& derived) { return derived.identity == request.identity(); });
  }
  const auto found = families_.find(key_of(request));
  if (found == families_.end()) return;
  // Even success: more arrangements than are kept would only replace each other.
  found->second.tightening.back_off();
}

std::uint64_t Sizing::take_ticket() {
  const std::lock_guard guard(mutex_);
  return ++last_ticket_;
}

std::shared_ptr<const Family> Sizing::family_of(const FamilyKey& key) const {
  const std::lock_guard guard(mutex_);
  const auto found = families_.find(key);
  return found != families_.end() ? found->second.family : nullptr;
}

void Sizing::relearn(std::uint64_t ticket,
                     const std::vector<std::shared_ptr<const Schedule>>& schedules) {
  std::map<FamilyKey, Family::Samples> groups;
  for (const auto& schedule : schedules) {
    const RunShape request(schedule->plan.trace);
    if (!request.has_dims()) continue;
    Family::Samples& group = groups[key_of(request)];
    // Equal hashes are no proof of that.
    if (group.empty() || RunShape(group[0]->plan.trace).dims().size() == request.dims().size()) {
      group.push_back(schedule);
    }
  }
  std::map<FamilyKey, std::shared_ptr<const Family>> learned;
  for (auto& [key, samples] : groups) {
    std::shared_ptr<const Family> earlier = family_of(key);
    const bool is_same = earlier && std::ranges::is_permutation(earlier->samples(), samples);
    learned[key] = is_same ? earlier : std::make_shared<Family>(std::move(samples), earlier.get());
  }

  // What is replaced moves to these, and is freed after the lock.
  std::map<FamilyKey, Entry> replaced;
  std::vector<Derived> outdated;
  const std::lock_guard guard(mutex_);
  if (ticket < learned_ticket_) return;
  learned_ticket_ = ticket;
  replaced = families_;
  std::erase_if(families_, [&](const auto& entry) { return !learned.contains(entry.first); });
  for (const auto& [key, family] : learned) {
    if (const auto found = families_.find(key); found == families_.end()) {
      families_.emplace(key, Entry{family});
    } else if (std::exchange(found->second.family, family) == family) {
      continue;
    }
    if (outdated.empty()) outdated.swap(recent_);
  }
}

std::optional<std::uint64_t> Sizing::predict(const RunShape& request,
                                             std::vector<Precedent> precedents) const {
  Lock lock(mutex_);
  const auto found = families_.find(key_of(request));
  if (found == families_.end()) return {};
  Entry entry = found->second;
  lock.unlock();
  const std::optional<std::uint64_t> peak = entry.family->peak_bytes(request);
  if (!peak) return {};
  if (entry.worst.held_bytes > 0) {
    // Later samples may have explained it.
    const auto expected = entry.family->peak_bytes(RunShape(entry.worst_shape, request.threads));
    if (expected < entry.worst.held_bytes)
      precedents.push_back({entry.worst.held_bytes, expected.value_or(1)});
  }
  const auto expected = static_cast<double>(*peak);
  double most = expected * extrapolation_margin;
  for (const auto [held, its_expected] : precedents) {
    const double share =
        std::min(expected / static_cast<double>(std::max<std::uint64_t>(its_expected, 1)), 1.0);
    most = std::max(most, static_cast<double>(held) * share * inexact_margin);
  }
  return static_cast<std::uint64_t>(most);
}

void Sizing::describe(Stats& stats) const {
  const std::lock_guard guard(mutex_);
  if (largest_arena_bytes_ <= stats.arena_bytes) return;
  stats.arena_bytes = largest_arena_bytes_;
  stats.bound_bytes = its_bound_bytes_;
}

}  // namespace memplan::detail
