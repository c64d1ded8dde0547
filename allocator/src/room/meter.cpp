#include "room/meter.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// No thread writes more than the margins hold in this time.
constexpr Seconds glance_interval{0.002};
constexpr Seconds max_sample_interval{0.1};
// Trimming holds malloc's locks and costs page faults. So it waits for something to gain, and takes
// at most one part in this many of the time.
constexpr std::uint64_t bytes_worth_a_trim = 4 << 20;
constexpr double trimming_share = 100;

}  // namespace

std::uint64_t Meter::resident_bytes(Lock& lock) const {
  const std::uint64_t served_before = served_;
  lock.unlock();
  const Pool::Usage usage = pool_.usage();
  lock.lock();
  return usage.resident_bytes + usage.leaving_bytes + unpooled() + granted_ - served_before;
}

// Unless it is exact, it is too low by the pages that runs have not written yet. Finding those
// takes up to a millisecond for each GiB.
Range Meter::measure(Lock& lock, bool is_exact) {
  const auto in_tensors = [&] {
    const std::uint64_t unwritten = is_exact ? pool_.unwritten_bytes() : 0;
    const Pool::Usage usage = pool_.usage();
    const std::uint64_t staying = less(usage.resident_bytes, unwritten) + unpooled();
    return Range{staying, staying + usage.leaving_bytes};
  };
  const std::uint64_t served_before = served_;
  measured_at_ = system_.now();
  lock.unlock();
  const Range before = in_tensors();
  const std::uint64_t all = system_.anonymous_bytes();
  const Range after = in_tensors();
  lock.lock();
  anonymous_ = all;
  if (all == 0) return {outside_, outside_};  // The system cannot tell.
  // To serve a block, the pool may shrink and grow again between the two looks at it.
  const std::uint64_t recent = granted_ - served_before;
  return {less(all, std::max(before.end, after.end) + recent),
          less(all, std::min(before.begin, after.begin)) + recent};
}

void Meter::glance(Lock& lock) {
  if (system_.now() < measured_at_ + glance_interval) return;
  const Seconds last_sample = sampled_at_;
  const std::uint64_t least = measure(lock, false).begin;
  if (sampled_at_ == last_sample) outside_ = std::max(outside_, least);
}

void Meter::sample(Lock& lock) {
  const Seconds now = system_.now();
  const Seconds cpu_time = system_.cpu_time_of(system_.thread_id());
  const auto [least, most] = measure(lock, true);
  if (now < sampled_at_) return;  // Another thread has a newer one.
  sampled_at_ = now;
  sampling_time_ = system_.cpu_time_of(system_.thread_id()) - cpu_time;
  // The pool also gives pages back for other reasons, so a fall takes two samples to believe.
  const std::uint64_t earlier = std::exchange(latest_most_, most);
  outside_ = std::clamp(outside_, least, std::max(most, earlier));
  trimmed_to_ = std::min(trimmed_to_, outside_);
}

void Meter::look(Lock& lock, double share) {
  const Seconds interval = std::min(share * sampling_time_, max_sample_interval);
  system_.now() >= sampled_at_ + interval ? sample(lock) : glance(lock);
}

void Meter::trim(Lock& lock) {
  const Seconds start = system_.now();
  lock.unlock();
  system_.trim_heap();
  lock.lock();
  // Earlier samples are void, so the fall is believed whichever thread takes the next.
  sampled_at_ = system_.now();
  latest_most_ = 0;
  sample(lock);
  trimmed_to_ = outside_;
  next_trim_ = start + trimming_share * (system_.now() - start);
}

bool Meter::has_grown() const {
  return outside_ >= trimmed_to_ + bytes_worth_a_trim;
}

}  // namespace memplan::detail
