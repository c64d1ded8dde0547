#include "admission/memory_watch.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// No thread writes more than the margins hold in the first of these. The second is for a process
// with requests, and the third for one without.
constexpr Seconds close_interval{0.001};
constexpr Seconds busy_interval{0.005};
constexpr Seconds idle_interval{0.1};
// A process counts as busy for this long after a request, so that the next need not wake the watch.
constexpr Seconds time_to_idle{1};
// Another process cannot wake this one, so a wait for it looks this often.
constexpr Seconds service_poll_interval{0.002};

// Each takes at most one part in this many of a core.
constexpr double close_sampling_share = 4;
constexpr double sampling_share = 200;
constexpr double trimming_share = 20;

// Trimming holds malloc's locks and costs page faults, so it waits for something to gain.
constexpr std::uint64_t bytes_worth_a_trim = 4 << 20;
constexpr Seconds min_trim_interval{0.01};
constexpr int max_trim_doublings = 5;
constexpr Seconds min_time_of_finality{0.1};

}  // namespace

void MemoryWatch::sample(bool after_trim) {
  const Seconds now = system_.now();
  Lock lock(ledger_.mutex);
  const std::uint64_t served_before = ledger_.served_ever();
  lock.unlock();
  const Seconds cpu_time = system_.cpu_time_of(system_.thread_id());
  std::optional<Meter::Sample> sample = meter_.exactly();
  const Seconds cost = system_.cpu_time_of(system_.thread_id()) - cpu_time;
  lock.lock();
  if (now < sampled_at_) return;  // Another thread has a newer one.
  sampled_at_ = glanced_at_ = now;
  sampling_time_ = cost;
  if (!sample) return ledger_.budget.set_outside(ledger_.budget.outside_bytes());
  // To serve a block, the pool may shrink and grow again between the meter's two looks at it.
  const std::uint64_t recent = ledger_.granted_ever - served_before;
  *sample = {less(sample->low, recent), sample->high + recent};
  const std::uint64_t known = ledger_.budget.outside_bytes();
  const bool was_futile = sample->high + bytes_worth_a_trim > known;
  if (after_trim) futile_trims_ = was_futile ? std::min(futile_trims_ + 1, max_trim_doublings) : 0;
  // The pool also gives pages back for other reasons, so a fall takes two samples to believe.
  const std::uint64_t earlier = std::exchange(latest_high_, sample->high);
  const std::uint64_t most = after_trim ? sample->high : std::max(sample->high, earlier);
  ledger_.budget.set_outside(std::clamp(known, sample->low, most));
  ledger_.outside_peak = std::max(ledger_.outside_peak, sample->low);
  least_outside_ = std::min(least_outside_, sample->high);
}

void MemoryWatch::glance() {
  const Seconds now = system_.now();
  Lock lock(ledger_.mutex);
  if (now < glanced_at_ + 2 * close_interval) return;
  glanced_at_ = now;
  const std::uint64_t served_before = ledger_.served_ever();
  lock.unlock();
  const std::uint64_t measured = meter_.at_least().value_or(0);
  lock.lock();
  const std::uint64_t bytes = less(measured, ledger_.granted_ever - served_before);
  ledger_.budget.set_outside(std::max(ledger_.budget.outside_bytes(), bytes));
  ledger_.outside_peak = std::max(ledger_.outside_peak, bytes);
}

std::uint64_t MemoryWatch::trim() {
  const Seconds start = system_.now();
  system_.trim_heap();
  sample(true);
  const Seconds now = system_.now();
  const std::lock_guard guard(ledger_.mutex);
  trimmed_at_ = now;
  trimming_time_ = now - start;
  return ledger_.budget.outside_bytes();
}

void MemoryWatch::measure_anew() {
  trim();
  Lock lock(ledger_.mutex);
  const std::shared_ptr<Service> its_service = service;
  const bool counts_memory = ledger_.budget.has_service_limit();
  lock.unlock();
  if (its_service) its_service->maintain(counts_memory, true);
}

void MemoryWatch::tidy() {
  const Seconds start = system_.now();
  measure_anew();
  const Seconds now = system_.now();
  const std::lock_guard guard(ledger_.mutex);
  outside_when_tidied_ = ledger_.budget.outside_bytes();
  // A stream of requests that are too large must not keep the process trimming.
  final_until_ =
      now + std::clamp(trimming_share * (now - start), min_time_of_finality, time_to_idle);
}

// What the process has grown by since tidy() may be a spike that malloc has kept.
bool MemoryWatch::is_final(Seconds now) const {
  return now <= final_until_ && ledger_.budget.is_current() &&
         ledger_.budget.outside_bytes() < outside_when_tidied_ + bytes_worth_a_trim;
}

bool MemoryWatch::should_trim(Seconds now) {
  Budget& budget = ledger_.budget;
  if (budget.outside_bytes() < least_outside_ + bytes_worth_a_trim ||
      now < trimmed_at_ + std::max(min_trim_interval * (1 << futile_trims_),
                                   trimming_share * trimming_time_)) {
    return false;
  }
  const Supply supply = budget.supply(ledger_.usage(now));
  return budget.lacks_memory(supply) || budget.others().lack_memory || supply.room <= supply.used;
}

void MemoryWatch::shrink_pool() {
  const Seconds now = system_.now();
  Lock lock(ledger_.mutex);
  const Budget::Usage usage = ledger_.usage(now);
  const std::uint64_t ceiling = ledger_.budget.ceiling_for_others(usage);
  const std::uint64_t served_before = ledger_.served_ever();
  const bool gives_all = ceiling <= usage.used_bytes + ledger_.queue.totals().promised;
  ledger_.set_ceiling(ceiling);
  lock.unlock();
  ledger_.pool.shrink_to(ledger_.pool_ceiling.load(std::memory_order_relaxed));
  const Pool::Usage pool = ledger_.pool.usage();
  lock.lock();
  // What was granted since may not be in the pool's figure yet.
  const std::uint64_t recent = ledger_.granted_ever - served_before;
  const std::uint64_t unpooled = ledger_.holdings.unpooled_bytes().load(std::memory_order_relaxed);
  const bool has_changed = recent > 0 || ledger_.usage(now).used_bytes != usage.used_bytes;
  ledger_.budget.note_pool(pool.resident_bytes + pool.leaving_bytes + unpooled + recent,
                           !gives_all || has_changed);
  ledger_.budget.publish(ledger_.usage(now));
  ledger_.set_ceiling(ledger_.budget.ceiling(ledger_.usage(now)));
}

void MemoryWatch::look() {
  const Seconds now = system_.now();
  Lock lock(ledger_.mutex);
  ledger_.budget.look_at_others(now);
  const std::shared_ptr<Service> its_service = service;
  const bool counts_memory = ledger_.budget.has_service_limit();
  const bool trims = should_trim(now);
  const Seconds interval =
      ledger_.sole_request != nullptr && ledger_.watches_sole_closely
          ? close_sampling_share * sampling_time_
          : std::min(std::max(busy_interval, sampling_share * sampling_time_), idle_interval);
  const bool samples = now >= sampled_at_ + interval;
  lock.unlock();
  if (trims) {
    trim();
  } else {
    samples ? sample() : glance();
  }
  if (its_service) its_service->maintain(counts_memory, false);
  shrink_pool();
}

Seconds MemoryWatch::time_between_looks(Seconds now) const {
  if (ledger_.sole_request != nullptr && ledger_.watches_sole_closely) return close_interval;
  const bool shares_memory =
      ledger_.budget.has_service_limit() && ledger_.budget.others().workers > 0;
  if (shares_memory && ledger_.queue.has_waits()) return service_poll_interval;
  const bool is_busy = ledger_.queue.totals().admitted > 0 || ledger_.queue.has_waits() ||
                       now < active_at_ + time_to_idle ||
                       (shares_memory && ledger_.budget.has_spare_pages(ledger_.usage(now)));
  return is_busy ? busy_interval : idle_interval;
}

void MemoryWatch::start_again_in_child() {
  final_until_ = sampled_at_ = Seconds::min();
  if (service) service->start_again_in_child();
}

}  // namespace memplan::detail
