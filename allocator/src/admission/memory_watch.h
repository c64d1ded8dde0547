#pragma once

#include <memory>

#include "admission/ledger.h"
#include "admission/meter.h"
#include "admission/service.h"

namespace memplan::detail {

/// Keeps the ledger true to what the process and its service hold, and has memory given back when
/// somebody needs it: malloc's free pages, and the pool's. It decides nothing about requests.
/// Thread-safe. Call it with no lock held, unless a function says otherwise.
class MemoryWatch {
 public:
  MemoryWatch(System& system, Ledger& ledger)
      : system_(system), ledger_(ledger), meter_(ledger.pool, ledger.holdings.unpooled_bytes()) {}

  /// Does what is due.
  void look();
  /// A quick look before the pool grows, unless there has just been one.
  void glance();
  void sample(bool after_trim = false);
  /// Trims the heap, and returns what the process then holds outside tensors.
  std::uint64_t trim();
  /// Trims the heap, and measures the service anew too.
  void measure_anew();
  /// Does that before a refusal, and makes the result final for a while.
  void tidy();
  /// Gives back the pool's free pages beyond its ceiling.
  void shrink_pool();

  // These need the ledger's lock.

  /// Whether tidy() would gain nothing, so that a request may be refused.
  bool is_final(Seconds now) const;
  Seconds time_between_looks(Seconds now) const;
  void note_activity(Seconds now) { active_at_ = now; }
  /// Says that malloc may have free pages again.
  void note_freed_heap() { futile_trims_ = 0; }
  void start_again_in_child();

  std::shared_ptr<Service> service;  ///< The ledger's lock guards the pointer.

 private:
  bool should_trim(Seconds now);

  System& system_;
  Ledger& ledger_;
  const Meter meter_;

  // The ledger's lock guards these.
  Seconds glanced_at_ = Seconds::min();
  Seconds sampled_at_ = Seconds::min();
  Seconds sampling_time_{0};
  Seconds trimmed_at_ = Seconds::min();
  Seconds trimming_time_{0};
  Seconds final_until_ = Seconds::min();
  Seconds active_at_ = Seconds::min();
  std::uint64_t outside_when_tidied_ = 0;
  std::uint64_t latest_high_ = 0;
  std::uint64_t least_outside_ = UINT64_MAX;
  int futile_trims_ = 0;
};

}  // namespace memplan::detail
