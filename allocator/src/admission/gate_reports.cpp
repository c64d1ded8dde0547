// What the gate tells of the room and of its requests.

#include "admission/gate.h"

namespace memplan::detail {
namespace {

constexpr std::size_t max_name_shown = 80;
constexpr std::size_t max_sizes = 8;
constexpr std::size_t max_present = 64;

}  // namespace

std::uint64_t Gate::room() {
  if (!has_limit()) return boundless_bytes;
  const Lock lock = ready_lock();
  return less(room_.best_bytes(), kept_bytes());
}

bool Gate::can_serve() {
  if (!has_limit()) return true;
  ready_lock().unlock();
  watch();
  Lock lock(mutex_);
  if (!exhaustion_.has_lasted) return true;
  room_.measure(lock);
  look_for_exhaustion(Seconds::max());
  return !exhaustion_.has_lasted;
}

std::uint64_t Gate::trim_heap() {
  Lock lock(mutex_);
  room_.meter.trim(lock);
  return room_.meter.outside_bytes();
}

void Gate::describe(const Account& account, Stats& stats) {
  Lock lock(mutex_);
  if (has_limit()) room_.meter.glance(lock);
  account.totals.add_to(stats);
  if (&account == first_with_limit()) loose_totals_.add_to(stats);
  room_.describe(stats);
}

// What belongs to no model, such as a tensor outside requests, counts for this one.
const Account* Gate::first_with_limit() const {
  const auto first = std::ranges::find_if(
      accounts_, [](const Account* each) { return each->limits.memory_bytes.has_value(); });
  return first != accounts_.end() ? *first : nullptr;
}

std::optional<Shortfall> Gate::shortfall(const Account& account) {
  const Seconds now = system_.now();
  const std::lock_guard guard(mutex_);
  const bool is_own = account.totals.shortfall.is_notable(now) || &account != first_with_limit();
  Shortfall found = (is_own ? account.totals : loose_totals_).shortfall;
  // All models give one figure.
  for (const Account* other : accounts_) found.take_need_of(other->totals.shortfall, now);
  found.take_need_of(loose_totals_.shortfall, now);
  found.is_exhausted = exhaustion_.has_lasted;
  found.has_served = exhaustion_.largest_bytes > 0;
  found.room_bytes = room_.open_bytes();
  found.may_spill = room_.spilling.has_value();
  found.share = room_.share();
  found.workers = 1 + room_.others().workers;
  return found.is_notable(now) ? std::optional(found) : std::nullopt;
}

std::optional<std::filesystem::path> Gate::service_folder() {
  const std::lock_guard guard(mutex_);
  return room_.lease() != nullptr ? std::optional(room_.lease()->service.folder()) : std::nullopt;
}

Distributions Gate::distributions(const Account& account) {
  const std::lock_guard guard(mutex_);
  Distributions all = account.totals.distributions;
  if (&account != first_with_limit()) return all;
  std::ranges::transform(all.refusals, loose_totals_.distributions.refusals, all.refusals.begin(),
                         std::plus());
  return all;
}

Log Gate::log() {
  const std::lock_guard guard(mutex_);
  return first_with_limit() != nullptr ? first_with_limit()->limits.log : Log({});
}

void Gate::summarise(const Permit& permit, std::string_view state, RequestSummary& summary) const {
  summary.name = permit.name().substr(0, max_name_shown);
  summary.sizes.clear();
  summary.size = 0;
  if (const RequestSizes* const sizes = permit.sizes()) {
    const auto& shown =
        sizes->values.size() > sizes->lengths.size() ? sizes->values : sizes->lengths;
    std::copy_n(shown.begin(), std::min(shown.size(), max_sizes),
                std::back_inserter(summary.sizes));
    summary.size = sizes->volume;
  }
  const Permit::Estimate& estimate = permit.estimate_;
  summary.estimate_bytes =
      std::max({estimate.likely_bytes, estimate.certain_bytes, permit.refused_bytes_});
  summary.peak_bytes = permit.peak_bytes_;
  const Seconds now = system_.now();
  summary.seconds = (now - permit.arrived_at).count();
  summary.wait_seconds = (permit.waited_ + now - permit.entry_.counted.since.value_or(now)).count();
  summary.state = state;
}

void Gate::record(const Permit& permit, bool completed) noexcept try {
  if (Account* const account = permit.account()) {
    account->totals.distributions.wait_seconds.add(permit.waited_.count());
    account->totals.distributions.peak_bytes.add(static_cast<double>(permit.peak_bytes_));
  } else if (!permit.refused_as_) {
    return;
  }
  const char* const state = completed            ? (permit.has_spilled_ ? "spilled" : "served")
                            : permit.refused_as_ ? to_string(*permit.refused_as_)
                                                 : "failed";
  request_log_.add([&](RequestSummary& summary) { summarise(permit, state, summary); });
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a record is lost.
}

Scene Gate::scene() {
  const std::uint64_t anonymous = system_.anonymous_bytes();
  const std::lock_guard guard(mutex_);
  Stats stats;
  room_.describe(stats);
  const bool is_shared = room_.share() > 0;
  Scene scene{.service = is_shared ? room_.lease()->service.folder().filename().string() : "",
              .workers = is_shared ? stats.service_workers : 0,
              .share = room_.share(),
              .limit_bytes = has_limit() ? room_.limit_while_loading() : 0,
              .held_bytes = queue_.totals().held,
              .kept_bytes = less(room_.meter.used_bytes(), queue_.totals().held),
              .spilled_bytes = stats.spilled_bytes,
              .spill_peak_bytes = stats.spill_peak_bytes,
              .spill_limit = room_.spill_limit(),
              .excess_bytes = room_.excess_bytes(),
              .requests = request_log_.all()};
  if (!has_limit()) scene.kept_bytes = 0;
  if (has_limit()) scene.counted_bytes = is_shared && is_ready_ ? stats.service_bytes : anonymous;
  if (has_limit() && stops_tensors()) scene.limit_bytes = stats.limit_bytes;
  scene.room_bytes = stops_tensors() ? less(room_.open_bytes(), kept_bytes())
                                     : less(scene.limit_bytes, scene.counted_bytes);
  scene.waiting = loose_totals_.queued;
  for (const Account* account : accounts_) scene.waiting += account->totals.queued;
  Seconds moved_at = std::max(queue_.quiet_since(), room_.others().moved_at);
  for (const Permit& permit : permits_) {
    if (scene.present.size() == max_present) break;
    if (scene.present.empty()) moved_at = std::max(moved_at, permit.arrived_at);
    const char* const state = !permit.is_open() || permit.is_blocked() ? "waiting"
                              : permit.is_idle                         ? "idle"
                              : permit.is_spilling                     ? "spilling"
                                                                       : "open";
    summarise(permit, state, scene.present.emplace_back());
  }
  const auto waited = std::ranges::max_element(scene.present, {}, &RequestSummary::wait_seconds);
  if (scene.waiting > 0 && waited != scene.present.end()) {
    const double longest = queue_.totals().blocked > 0 ? waited->seconds : waited->wait_seconds;
    scene.stalled_seconds = std::min((system_.now() - moved_at).count(), longest);
  }
  return scene;
}

}  // namespace memplan::detail
