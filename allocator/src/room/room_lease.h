#pragma once

#include <cstdint>
#include <optional>

#include "base/range.h"
#include "room/service.h"
#include "room/service_memory.h"

namespace memplan::detail {

/// The part of a service's room that this process may use. The workers' leases together stay within
/// that room. A worker extends its lease when its queue waits, and keeps what it no longer needs,
/// with the pages in it, until another asks. The gate's lock guards it.
class RoomLease {
 public:
  /// The sum of the other workers' records, as one process with certain needs sees them.
  struct Others {
    std::uint64_t workers = 0;
    std::uint64_t busy = 0;
    std::uint64_t members = 0;  ///< A hash of who they are.
    std::uint64_t outside = 0;
    std::uint64_t resident = 0;
    std::uint64_t leased = 0;
    std::uint64_t heap = 0;  ///< Parts of that, as in Needs.
    std::uint64_t held = 0;
    std::uint64_t kept = 0;
    std::uint64_t earlier = 0;
    std::uint64_t spare = 0;  ///< The part that they give up on request.
    std::uint64_t asked = 0;
    std::uint64_t best_room = 0;
    std::uint64_t spilled = 0;
    std::optional<WorkerRecord> first;  ///< Of the worker whose wait is the oldest.
    Seconds moved_at{0};
    bool are_moving = false;
    bool are_spilling = false;
    bool have_explorer = false;
    bool yield_first = false;  ///< If nothing can move, it is for one of them to refuse a request.
  };

  RoomLease(const std::string& identity, std::vector<std::filesystem::path> places)
      : service(identity, std::move(places)) {}

  /// Reads the other workers' records.
  void look(const Needs& needs, Seconds now);
  /// Also takes all that the queue could give out now. settle() must follow its decisions.
  void extend(const Needs& needs, Seconds now);
  void settle(const Needs& needs, Seconds now);
  /// Gives up what is unused or asked for. The pool must shrink before the others hear of it.
  void cut(const Needs& needs, std::uint64_t beside_pool);
  void publish(const Needs& needs, Seconds now);

  void start_again_in_child() {
    service.forget_slot();
    rest_members_.reset();
    own = {};
  }

  /// The processes whose own figures measure_rest() is to leave out.
  std::vector<MeasuredWorker> workers(Seconds now) const;
  /// `members` is that of the look on which workers() was called.
  void note_rest(std::int64_t bytes, std::uint64_t members);
  /// Pages that workers share are in the rest, so it is wrong once one has come or gone.
  bool is_current() const { return rest_members_ == others_.members; }

  const Others& others() const { return others_; }
  std::uint64_t service_bytes() const;
  /// The room of all the workers together.
  std::uint64_t whole_room() const;
  /// Lowers a supply to what the lease allows a queue that has claimed this much.
  void restrict(Supply& supply, std::uint64_t claimed) const;

  Service service;
  std::optional<std::uint64_t> limit;  ///< Empty if the workers share only the cores.
  WorkerRecord own;                    ///< Its owner sets all but the lease and its needs.

 private:
  std::uint64_t available() const { return less(whole_room(), others_.leased + yielded_); }

  Others others_;
  std::int64_t rest_ = 0;
  std::optional<std::uint64_t> rest_members_;
  std::int64_t service_outside_ = 0;  // As it was when the rest was last current.
  std::uint64_t yielded_ = 0;         // To another worker's earlier wait.
  std::uint64_t before_extending_ = 0;
  bool will_grow_ = false;
  bool may_explore_ = false;
};

/// What is kept back from a limit, for what is taken between two measurements and what huge pages
/// round up.
constexpr std::uint64_t margin_of(std::uint64_t limit_bytes, std::uint64_t processes) {
  return limit_bytes / 64 + processes * (4 << 20);
}

}  // namespace memplan::detail
