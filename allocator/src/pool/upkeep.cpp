#include "pool/upkeep.h"

#include <algorithm>

#include "pool/scrub.h"

namespace memplan::detail {
namespace {

// New pages are looked at once a short request has had time to write them. While some stay
// unwritten the interval doubles, so that a sparse pool costs next to nothing.
constexpr Seconds first_look_interval{0.02};
constexpr Seconds max_look_interval{10};

// They keep an idle_seconds of zero from spinning, and one of infinity from overflowing a clock.
constexpr Seconds min_sweep_interval{0.005};
constexpr Seconds max_sweep_interval{1e8};

// A model's plans and weights lay in malloc's heap, which seldom shrinks by itself. The weights may
// be freed a moment after the model's state, so the heap is trimmed at this many sweeps.
constexpr int heap_trims_after_a_model = 2;

}  // namespace

Upkeep::Upkeep(System& system, Pool& pool, std::function<void()> wake)
    : system_(system), pool_(pool), wake_(std::move(wake)), last_sweep_(system.now()) {}

// A page goes at the second sweep after its last use.
Seconds Upkeep::sweep_interval() const {
  const Seconds idle(idle_seconds_.empty() ? Options().idle_seconds : *idle_seconds_.begin());
  return std::clamp(idle / 2, min_sweep_interval, max_sweep_interval);
}

void Upkeep::look_soon() noexcept {
  const Seconds now = system_.now();
  {
    const std::lock_guard guard(mutex_);
    look_interval_ = first_look_interval;
    next_look_ = std::min(next_look_, now + look_interval_);
  }
  wake_();
}

void Upkeep::trim() noexcept {
  pool_.trim();
  system_.trim_heap();
}

Seconds Upkeep::do_what_is_due() noexcept {
  const Seconds now = system_.now();
  Lock lock(mutex_);
  if (now >= last_sweep_ + sweep_interval()) {
    last_sweep_ = now;
    const bool trims_heap = heap_trims_due_ > 0;
    if (trims_heap) --heap_trims_due_;
    const Unlocked unlocked(lock);
    pool_.sweep();
    if (trims_heap) system_.trim_heap();
  }
  if (now >= next_look_) {
    next_look_ = Seconds::max();
    lock.unlock();
    const bool look_again = pool_.look();
    lock.lock();
    look_interval_ = std::min(2 * look_interval_, max_look_interval);
    if (look_again) next_look_ = std::min(next_look_, now + look_interval_);
  }
  return std::min(last_sweep_ + sweep_interval(), next_look_) - now;
}

Upkeep::Subscription::Subscription(Upkeep& upkeep, const Options& options)
    : upkeep_(upkeep), idle_seconds_(options.idle_seconds), huge_pages_(options.huge_pages) {
  budget_ = options.pool_budget;
  upkeep_.pool_.set_memory_bytes(upkeep.system_.memory_bytes());
  if (options.fill_freed) fill_freed_bytes.store(true, std::memory_order_relaxed);
  {
    const std::lock_guard guard(upkeep_.mutex_);
    upkeep_.idle_seconds_.insert(idle_seconds_);
  }
  if (!huge_pages_) upkeep_.pool_.veto_huge_pages(+1);
  upkeep_.wake_();
}

Upkeep::Subscription::~Subscription() {
  if (!huge_pages_) upkeep_.pool_.veto_huge_pages(-1);
  Lock lock(upkeep_.mutex_);
  upkeep_.idle_seconds_.erase(upkeep_.idle_seconds_.find(idle_seconds_));
  upkeep_.heap_trims_due_ = heap_trims_after_a_model;
  if (!upkeep_.idle_seconds_.empty()) return;
  lock.unlock();
  upkeep_.pool_.trim();
}

}  // namespace memplan::detail
