#pragma once

#include <cstdint>
#include <optional>

#include "admission/queue.h"
#include "admission/worker_table.h"
#include "base/range.h"

namespace memplan::detail {

/// Turns the limits, and what the process and its service hold, into the room that a queue may give
/// out. In a service it also keeps this process's record true. It measures nothing itself, and the
/// gate's lock guards it.
class Budget {
 public:
  /// What this process's tensors hold.
  struct Usage {
    std::uint64_t used_bytes = 0;
    Seconds now{0};
  };

  explicit Budget(Queue& queue) : queue_(queue) {}

  /// `lag_bytes` is how far the kernel's figure for a process may be behind. True for a change.
  bool set_limits(std::optional<std::uint64_t> of_process, std::optional<std::uint64_t> of_service,
                  std::uint64_t lag_bytes);
  /// Null outside a service. It must outlive its use here.
  void set_table(WorkerTable* table) {
    table_ = table;
    standing_.reset();
  }
  /// False until the process is measured under these limits, and the service with these workers.
  bool is_current() const {
    return is_measured_ &&
           (!service_limit_ || (table_ != nullptr && rest_.workers == others_.tokens));
  }
  void look_at_others(Seconds now);
  /// What the process holds besides its tensors.
  void set_outside(std::uint64_t bytes) {
    outside_ = bytes;
    is_measured_ = true;
  }
  /// Tensors that a child of fork() has from its parent's requests. It can neither use nor free
  /// them, so they do not count against its own limit.
  void set_inherited(std::uint64_t bytes) { inherited_ = bytes; }

  /// By the latest look at the other workers.
  Supply supply(const Usage& usage);
  /// Looks again, and first tells the others of all that the queue could now grant. publish() must
  /// follow the decisions.
  Supply supply_for_decisions(const Usage& usage);
  void publish(const Usage& usage);
  /// Whether tensors may hold this much now. If so, no other worker will take it.
  bool try_to_hold(std::uint64_t bytes, const Usage& usage);

  /// The most that the pool may keep resident, with room left for the requests' heap.
  std::uint64_t ceiling(const Usage& usage);
  /// The same, less the free pages that other workers ask for.
  std::uint64_t ceiling_for_others(const Usage& usage);
  /// Says that the pool holds no more than this, so that others may have the rest.
  void note_pool(std::uint64_t resident_bytes, bool has_spare_pages);
  void note_spare_pages() { has_spare_pages_ = true; }

  /// The room with no request open anywhere, and with memory outside tensors at its least since
  /// the last call of lower_hopes().
  std::uint64_t best_room() const { return best_room_; }
  /// The same as things are now.
  std::uint64_t open_room() const { return std::min(process_room(), service_room()); }
  /// For when all that could be given back has been, and a request did not fit all the same.
  void lower_hopes() { best_room_ = open_room(); }

  /// The one that leaves less room, or 0.
  std::uint64_t limit_bytes() const;
  /// What counts against that limit besides tensors, with the margin that is kept back.
  std::uint64_t overhead_bytes() const { return less(limit_bytes(), open_room()); }
  bool has_service_limit() const { return service_limit_.has_value(); }
  bool is_service_limit() const { return service_room() < process_room(); }
  /// All that the service holds, as its workers last said.
  std::uint64_t service_bytes() const;
  std::uint64_t service_peak_bytes() const { return service_peak_bytes_; }
  std::uint64_t outside_bytes() const { return outside_; }
  const WorkerTable::Others& others() const { return others_; }
  /// Whether the first in line here lacks room, and not only a turn.
  bool lacks_memory(const Supply& supply) const;
  /// Whether other workers have been asked for pages that would let something here start.
  bool awaits_pages(const Supply& supply) const { return short_by(supply) > 0; }
  bool has_spare_pages(const Usage& usage) const { return spare_bytes(usage) > 0; }

 private:
  /// What was last published, while no worker waits. It stays so for requests that need no more,
  /// even between them, until the next look at the others.
  struct Standing {
    std::uint64_t pool_bytes;
    std::uint64_t promised_bytes;
  };

  bool stands_for(const WorkerRecord& record, Seconds now) const;
  std::int64_t service_outside() const;
  std::uint64_t process_room() const;
  std::uint64_t service_room() const;
  std::uint64_t spare_bytes(const Usage& usage) const;
  std::uint64_t short_by(const Supply& supply) const;
  WorkerRecord record(const Usage& usage, std::uint64_t to_be_promised);

  Queue& queue_;
  std::optional<std::uint64_t> process_limit_;
  std::optional<std::uint64_t> service_limit_;
  std::uint64_t lag_bytes_ = 0;
  std::uint64_t outside_ = 0;
  bool is_measured_ = false;  // Since the limits changed.
  std::uint64_t inherited_ = 0;
  std::uint64_t best_room_ = 0;

  WorkerTable* table_ = nullptr;
  WorkerTable::Others others_;
  Seconds looked_at_{0};
  std::optional<Standing> standing_;
  WorkerRecord::Rest rest_;  // From the same look as others_.
  std::uint64_t service_peak_bytes_ = 0;
  std::uint64_t pool_bytes_ = 0;  // As published.
  bool has_spare_pages_ = false;
};

}  // namespace memplan::detail
