#include "room/room.h"

#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/units.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

// One part in this many of the room is leeway.
constexpr std::uint64_t leeway_share = 16;
// A worker that has died keeps its lease until the next check.
constexpr Seconds check_interval{0.02};
// A measurement stands for this long. The service's is repeated as often, if that costs little.
constexpr Seconds measuring_interval{0.1};
// A change of the container's limit is followed this soon, whatever that costs.
constexpr Seconds cgroup_interval{0.5};
// Measuring takes at most one part in this many of a core: of the service, of the process, and of
// the process when it is done closely.
constexpr double measuring_share = 100;
constexpr double sampling_share = 200;
constexpr double close_sampling_share = 4;
// Spilled tensors may have this part of the limit in the kernel's cache, even with no room left.
constexpr std::uint64_t cache_share = 8;
constexpr std::uint64_t min_cache_bytes = 16 << 20;
constexpr Seconds excess_lifetime{60};
constexpr std::uint64_t dirty_bytes_worth_writing = 4 << 20;

}  // namespace

bool Room::join(const Limits& limits, std::vector<std::filesystem::path> places) {
  if (!limits.service_identity || (lease_ && identity_ == limits.service_identity)) return false;
  auto joined = std::make_shared<RoomLease>(*limits.service_identity, std::move(places));
  joined->service.check();
  if (lease_) lease_->service.leave();
  lease_ = std::move(joined);
  identity_ = *limits.service_identity;
  return true;
}

bool Room::set_limits(const Limits* of_process, const Limits* of_service) {
  const auto before = std::pair(process_limit_, share_ ? share_->memory_bytes : std::nullopt);
  process_limit_ = of_process != nullptr ? of_process->memory_bytes : std::nullopt;
  share_ = of_service != nullptr ? std::optional(*of_service) : std::nullopt;
  const auto service_limit = share_ ? share_->memory_bytes : std::nullopt;
  if (lease_ && (!lease_->limit || before.second != service_limit)) lease_->limit = service_limit;
  if (before == std::pair(process_limit_, service_limit)) return false;
  if (!has_limit()) pool_ceiling.store(boundless_bytes, std::memory_order_relaxed);
  best_ = 0;
  return true;
}

const RoomLease::Others& Room::others() const {
  static constexpr RoomLease::Others nobody;
  return lease_ ? lease_->others() : nobody;
}

Needs Room::needs() const {
  return needs_(others().first ? others().first->needs.first_since : Seconds::max());
}

std::uint64_t Room::process_room() const {
  if (!process_limit_) return boundless_bytes;
  return less(*process_limit_ + inherited_bytes,
              meter.outside_bytes() + margin_of(*process_limit_, 1));
}

std::uint64_t Room::open_bytes() const {
  return std::min(process_room(), lease_ ? lease_->whole_room() : boundless_bytes);
}

std::uint64_t Room::limit_bytes() const {
  return is_service_limit() ? lease_->limit.value_or(0) : process_limit_.value_or(0);
}

Supply Room::supply(std::uint64_t claimed) const {
  if (!has_limit()) return {.used = meter.used_bytes()};
  Supply supply{.room = process_room(),
                .used = meter.used_bytes(),
                .leeway = best_ / leeway_share,
                .may_return = less(best_, open_bytes()),
                .may_spill = spilling && open_bytes() > 0,
                .others_spill = others().are_spilling};
  if (lease_) lease_->restrict(supply, claimed);
  return supply;
}

void Room::lease_for(const std::function<void()>& decide) {
  const Seconds now = system_.now();
  if (lease_) lease_->own.outside = meter.outside_bytes();
  if (lease_) lease_->own.spilled = spill.bytes.load(std::memory_order_relaxed);
  if (lease_) lease_->extend(needs(), now);
  decide();
  if (lease_) lease_->settle(needs(), now);
}

// A block that the pool has just served is in `used` twice, so that must not lift it past the room.
void Room::set_ceiling(const Supply& supply, std::uint64_t beside_pool) {
  beside_pool_ = beside_pool;
  const std::uint64_t most =
      std::max(less(supply.room, beside_pool), std::min(supply.used, supply.room));
  pool_ceiling.store(less(most, meter.unpooled()), std::memory_order_relaxed);
  if (!spill.has_blocks()) return;
  const std::uint64_t unclaimed = less(open_bytes(), others().leased + most);
  spill.cache_budget.store(std::max(unclaimed, least_cache_bytes()), std::memory_order_relaxed);
}

std::uint64_t Room::least_cache_bytes() const {
  return std::max(limit_while_loading() / cache_share, min_cache_bytes);
}

// As with a lease, it publishes what it takes before it reads what the others have.
void* Room::spill_tensor(Lock& lock, std::uint64_t size, int& cause) {
  cause = 0;
  if (!spilling || !lease_) return nullptr;
  const Limits limits = *spilling;
  // A worker that has died seems to hold its part until a check.
  if (!lease_->service.has_slot() || others().spilled > 0) {
    next_check_ = {};
    check_service(lock, false);
  }
  const auto count = [&](std::uint64_t change) {
    lease_->own.spilled = spill.bytes.fetch_add(change, std::memory_order_relaxed) + change;
    lease_->publish(needs(), system_.now());
    lease_->look(needs(), system_.now());
    return lease_->own.spilled;
  };
  if (!spill.has_blocks()) spill.cache_budget.store(least_cache_bytes(), std::memory_order_relaxed);
  const std::uint64_t own = count(spill.file_bytes(size));
  if (own + others().spilled > limits.spill_bytes) {
    count(-spill.file_bytes(size));
    return nullptr;
  }
  lock.unlock();
  void* const block = spill.allocate(limits.spill_folder, size, cause);
  lock.lock();
  if (block == nullptr) return nullptr;
  spill_peak_ = std::max(spill_peak_, own);
  if (spilled_tensors_++ > 0) return block;
  const Unlocked unlocked(lock);
  limits.log.warn("not everything fits in memory, so tensors are spilled to " +
                  printable(limits.spill_folder) + ", up to " + in_mebibytes(limits.spill_bytes));
  return block;
}

Room::Unused Room::unused_while_loading(Lock& lock, std::uint64_t wanted) {
  Unused unused;
  for (const bool trims : {false, true}) {
    const std::optional<Limits> limits = share_;
    const bool measures_rest = limits && (trims || system_.now() >= next_rest_while_loading_);
    std::int64_t rest = rest_while_loading_;
    lock.unlock();
    if (trims) {
      system_.trim_heap();
      pool_.shrink_to(0);
    }
    if (measures_rest) {
      const Container container = system_.container();
      const std::vector<MeasuredWorker> self = {{getpid()}};
      rest =
          measure_rest({container.root, limits->cgroup_in(container), limits->process_group}, self)
              .bytes;
    }
    const std::uint64_t own = system_.anonymous_bytes();
    lock.lock();
    rest_while_loading_ = rest;
    if (measures_rest) next_rest_while_loading_ = system_.now() + measuring_interval;
    const auto left_of = [](std::uint64_t limit, std::int64_t held) {
      return less(limit, std::max<std::int64_t>(held, 0) + margin_of(limit, 1));
    };
    const auto held = static_cast<std::int64_t>(own);
    unused.of_limit = unused.at_most =
        process_limit_ ? left_of(*process_limit_, held) : boundless_bytes;
    if (limits) {
      const std::uint64_t share = limits->memory_bytes.value_or(0);
      const auto whole = static_cast<std::uint64_t>(share / limits->share.value_or(1));
      unused = {std::min(unused.of_limit, left_of(share, held + rest)),
                std::min(unused.at_most, less(whole, std::max<std::int64_t>(held + rest, 0)))};
    }
    if ((spilling ? unused.of_limit : unused.at_most) >= wanted) break;
  }
  return unused;
}

void Room::give_back(Lock& lock) {
  const Needs present = needs();
  if (lease_) lease_->cut(present, beside_pool_);
  if (has_limit()) {
    set_ceiling(supply(present.claimed), beside_pool_);
    const Unlocked unlocked(lock);
    pool_.shrink_to(pool_ceiling.load(std::memory_order_relaxed));
  }
  if (!lease_) return;
  // Also with no limit: the others must hear what a worker that has dropped its model gave back.
  const std::uint64_t resident = meter.resident_bytes(lock);
  lease_->own.resident = resident;
  lease_->publish(needs(), system_.now());
}

void Room::note_figures() {
  if (process_limit_) note_count(meter.anonymous_bytes(), *process_limit_ + inherited_bytes);
  if (lease_) {
    lease_->own.outside = meter.outside_bytes();
    lease_->look(needs(), system_.now());
  }
  if (share_ && !lease_->is_current()) return;
  // A worker that starts during a spike learns from the others that it is one.
  best_ = std::max(best_ == 0 ? std::min(others().best_room, process_room()) : best_, open_bytes());
  if (share_) lease_->own.best_room = best_;
}

void Room::check_service(Lock& lock, bool must_measure) {
  const Seconds now = system_.now();
  const std::shared_ptr<RoomLease> lease = lease_;
  if (!lease || (!must_measure && now < next_check_ && (!share_ || lease->is_current()))) return;
  next_check_ = now + check_interval;
  try {
    lease->own.process = getpid();
    lease->service.check();
  } catch (const Error& error) {
    const Unlocked unlocked(lock);
    Log({}).warn(std::string(error.what()) + ". Until then, this worker refuses its requests");
  }
  lease->look(needs(), now);
  if (!share_ || (!must_measure && now < next_rest_ && lease->is_current())) return;

  const Limits limits = *share_;
  const std::vector<MeasuredWorker> workers = lease->workers(now);
  const std::uint64_t members = lease->others().members;
  const std::uint64_t limit = lease->limit.value_or(boundless_bytes);
  lock.unlock();
  const Seconds cpu_time = system_.cpu_time_of(system_.thread_id());
  const Container container = system_.container();
  const ServiceScope scope{container.root, limits.cgroup_in(container), limits.process_group};
  Rest rest = measure_rest(scope, workers);
  // Processes are read one after another, so pages that moved meanwhile may have counted twice.
  if (rest.total_bytes > limit && !scope.cgroup) rest = measure_rest(scope, workers);
  const std::uint64_t size = system_.memory_bytes();
  pool_.set_memory_bytes(size);
  const Seconds cost = system_.cpu_time_of(system_.thread_id()) - cpu_time;
  lock.lock();
  const Seconds longest = limits.cgroup_in(container) ? cgroup_interval : Seconds::max();
  next_rest_ = now + std::clamp(measuring_share * cost, measuring_interval, longest);
  dirty_ = rest.dirty_bytes;
  service_bytes_ = rest.total_bytes;
  service_peak_ = std::max(service_peak_, service_bytes_);
  note_count(service_bytes_ - dirty_, limit);
  lease->note_rest(rest.bytes, members);
  // The container's limit may be changed while it runs.
  if (!share_ || lease->limit == share_->share_of(size)) return;
  lease->limit = share_->share_of(size);
  lease->look(needs(), now);
  accept_as_lasting();
}

void Room::look(Lock& lock, bool closely) {
  if (has_limit()) {
    const Needs present = needs();
    const bool is_short =
        present.for_first > 0 || others().first || open_bytes() <= present.claimed;
    if (is_short && meter.is_worth_trimming(system_.now())) {
      meter.trim(lock);
    } else {
      meter.look(lock, closely ? close_sampling_share : sampling_share);
    }
  }
  check_service(lock, false);
  note_figures();
  give_back(lock);
}

void Room::measure(Lock& lock) {
  if (has_limit()) meter.trim(lock);
  check_service(lock, true);
  if (dirty_ >= dirty_bytes_worth_writing) {
    lock.unlock();
    system_.write_dirty_pages();
    lock.lock();
    check_service(lock, true);
  }
  note_figures();
  give_back(lock);
}

void Room::make_sure(Lock& lock) {
  if (is_sure(system_.now())) return;
  measure(lock);
  made_sure_at_ = system_.now();
}

// What the process has grown by since may be a spike that malloc has kept.
bool Room::is_sure(Seconds now) const {
  return now < made_sure_at_ + measuring_interval && !meter.has_grown() &&
         (!share_ || lease_->is_current());
}

void Room::describe(Stats& stats) const {
  if (lease_) stats.service_workers = 1 + others().workers;
  stats.spilled_bytes = spill.bytes.load(std::memory_order_relaxed);
  stats.spill_peak_bytes = spill_peak_;
  stats.spilled_tensors = spilled_tensors_;
  if (!has_limit()) return;
  stats.limit_bytes = limit_bytes();
  stats.headroom_bytes = less(open_bytes(), others().leased - others().spare + meter.used_bytes());
  if (!share_) return;
  stats.service_bytes = service_bytes_;
  stats.service_peak_bytes = service_peak_;
}

void Room::note_count(std::uint64_t bytes, std::uint64_t limit) {
  if (bytes <= limit) return;
  excess_ = std::max(excess_bytes(), bytes - limit);
  exceeded_at_ = system_.now();
}

std::uint64_t Room::excess_bytes() const {
  return system_.now() < exceeded_at_ + excess_lifetime ? excess_ : 0;
}

}  // namespace memplan::detail
