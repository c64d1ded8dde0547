#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "memplan/stats.h"
#include "room/limits.h"
#include "room/meter.h"
#include "room/room_lease.h"
#include "spill/spill.h"

namespace memplan::detail {

/// Turns the limits, and what the process and its service hold, into the bytes that a queue may
/// give out. It has memory given back when somebody needs it: malloc's free pages, and the pool's.
/// It decides nothing about requests.
///
/// The gate's lock guards it. A function that is given the lock lets go of it for a while.
class Room {
 public:
  /// `needs` tells what the queue holds and waits for, given the time of the service's oldest wait.
  Room(Pool& pool, std::function<Needs(Seconds)> needs)
      : meter(pool),
        spill(pool.system()),
        pool_(pool),
        system_(pool.system()),
        needs_(std::move(needs)) {}

  /// A process stays in its service once it has joined, as its tensors may outlive its models.
  /// True if it was not in this one. Throws Error if it cannot join.
  bool join(const Limits& limits, std::vector<std::filesystem::path> places);
  /// Either may be null. True for a change. Then, as after joining, measure() must follow.
  bool set_limits(const Limits* of_process, const Limits* of_service);
  bool has_limit() const { return process_limit_ || share_; }

  /// By the latest figures. It makes no system call.
  Supply supply(std::uint64_t claimed) const;
  /// Runs the queue's decisions with all the room that can be leased from the service now.
  void lease_for(const std::function<void()>& decide);
  /// True if no other worker will make room, or refuse a request of its own.
  bool can_get_no_more() const {
    return !share_ || (!others().are_moving && others().spare == 0 && !others().yield_first);
  }
  /// Keeps the pool this far below the room, for what requests take from malloc.
  void set_ceiling(const Supply& supply, std::uint64_t beside_pool);

  /// Does what is due. With `closely`, it misses less of a peak in malloc's heap.
  void look(Lock& lock, bool closely);
  /// Has all given back that can be, and measures the process and the service anew.
  void measure(Lock& lock);
  /// Does that before a refusal, unless it has just been done for another.
  void make_sure(Lock& lock);
  bool is_sure(Seconds now) const;
  /// Gives back the pool's free pages beyond the room, and those that other workers ask for.
  void give_back(Lock& lock);

  /// The room with no request open in any worker, as things are now.
  std::uint64_t open_bytes() const;
  /// The most that this has been. Whatever has taken some of it since may be a passing spike.
  std::uint64_t best_bytes() const { return best_; }
  /// Says that what has taken it has lasted.
  void accept_as_lasting() { best_ = open_bytes(); }
  /// The one that leaves less room, or 0.
  std::uint64_t limit_bytes() const;
  bool is_service_limit() const { return lease_ && lease_->whole_room() < process_room(); }
  /// Null outside a service.
  RoomLease* lease() const { return lease_.get(); }
  /// All zero outside a service.
  const RoomLease::Others& others() const;
  void describe(Stats& stats) const;
  /// By which a limit was lately passed.
  std::uint64_t excess_bytes() const;
  /// Of the container, if that is the limit which counts. Otherwise 0.
  double share() const {
    return share_ && (!process_limit_ || is_service_limit()) ? share_->share.value_or(0) : 0;
  }

  /// What the process could still take, by the kernel's figures alone. That is all there is to know
  /// before the first request, when malloc serves every tensor.
  struct Unused {
    std::uint64_t of_limit = boundless_bytes;
    std::uint64_t at_most = boundless_bytes;  ///< With the rest of the container, under a share.
  };
  std::uint64_t limit_while_loading() const {
    return std::min(process_limit_.value_or(boundless_bytes),
                    share_ ? share_->memory_bytes.value_or(0) : boundless_bytes);
  }
  /// If less than `wanted` is unused, it has malloc give its free pages back first.
  Unused unused_while_loading(Lock& lock, std::uint64_t wanted);

  /// Zero if nothing may spill.
  std::uint64_t spill_limit() const { return spilling ? spilling->spill_bytes : 0; }
  /// A tensor in a file, or null. `cause` is then an errno, or 0 if the service's spill is used up.
  void* spill_tensor(Lock& lock, std::uint64_t size, int& cause);

  Meter meter;
  Spill spill;
  std::optional<Limits> spilling;  ///< Those of the model with the least spill.
  /// What a child of fork() has from its parent's requests. It can neither use nor free that, so it
  /// does not count against the child's own limit.
  std::uint64_t inherited_bytes = 0;
  /// The most that the pool may keep resident. Relaxed: it publishes no data.
  std::atomic<std::uint64_t> pool_ceiling{boundless_bytes};

 private:
  Needs needs() const;
  std::uint64_t process_room() const;
  void check_service(Lock& lock, bool must_measure);
  void note_figures();
  void note_count(std::uint64_t bytes, std::uint64_t limit);
  std::uint64_t least_cache_bytes() const;

  Pool& pool_;
  System& system_;
  const std::function<Needs(Seconds)> needs_;
  std::optional<std::uint64_t> process_limit_;
  std::optional<Limits> share_;
  std::string identity_;
  std::shared_ptr<RoomLease> lease_;
  std::uint64_t best_ = 0;
  std::uint64_t beside_pool_ = 0;
  std::uint64_t dirty_ = 0;
  std::uint64_t service_bytes_ = 0;  // By the kernel's figures.
  std::uint64_t service_peak_ = 0;
  std::uint64_t excess_ = 0;
  Seconds exceeded_at_ = Seconds::min();
  std::uint64_t spill_peak_ = 0;
  std::uint64_t spilled_tensors_ = 0;
  std::int64_t rest_while_loading_ = 0;
  Seconds next_rest_while_loading_{0};
  Seconds made_sure_at_ = Seconds::min();
  Seconds next_check_{0};
  Seconds next_rest_{0};
};

}  // namespace memplan::detail
