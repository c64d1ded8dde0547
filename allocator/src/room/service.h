#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "room/service_folder.h"
#include "room/supply.h"

namespace memplan::detail {

/// All that one process tells the others of its service.
struct WorkerRecord {
  std::uint64_t process = 0;    ///< As it knows itself.
  std::uint64_t outside = 0;    ///< What it holds besides its tensors and its pool.
  std::uint64_t resident = 0;   ///< What those hold.
  std::uint64_t lease = 0;      ///< What they and its reservations may take.
  std::uint64_t asked = 0;      ///< It asks the others to leave this much unleased.
  std::uint64_t best_room = 0;  ///< The most that the service has lately had.
  std::uint64_t spilled = 0;
  Needs needs;
  Seconds heartbeat{0};
  std::uint64_t checksum = 0;
};

/// This process's slot among the workers of a service, and what it has read of theirs. There is no
/// lock to leave held, so a worker may die or be stopped anywhere. To take something, a worker
/// publishes that it has, and then reads the others: of two that do so at once, at least one sees
/// the other. The gate's lock guards it.
class Service {
 public:
  /// A worker that has been silent this long is stopped. Only what it holds still counts.
  static constexpr Seconds silence_of_stopped{2};

  struct Worker {
    bool is_stopped(Seconds now) const { return now > record.heartbeat + silence_of_stopped; }

    WorkerRecord record;  ///< The last that was whole.
    bool is_alive = false;
    int process = 0;  ///< As this process knows it. Zero if it cannot be seen.
  };

  /// Throws Error if the folder cannot be made.
  Service(const std::string& identity, std::vector<std::filesystem::path> places)
      : folder_("", identity, std::move(places), sizeof(WorkerRecord)) {
    folder_.remove_abandoned();
  }

  const std::filesystem::path& folder() const { return folder_.path(); }

  /// Takes a slot if it has none, and finds out which workers have died. Throws Error.
  void check();
  void publish(WorkerRecord record, Seconds now);
  void read();
  /// By slot, where this process's own is not alive.
  const std::vector<Worker>& others() const { return others_; }
  /// Whether a process that is exiting used a core between the last two checks. All that it holds
  /// will come back.
  bool one_is_exiting() const { return one_is_exiting_; }
  bool has_slot() const { return slot_.has_value(); }

  /// A child of fork() has the parent's file, and none of its locks.
  void forget_slot() { slot_.reset(); }
  void leave() noexcept;

 private:
  ServiceFolder folder_;
  std::optional<std::size_t> slot_;
  bool has_left_ = false;
  WorkerRecord published_;
  std::vector<WorkerRecord> buffer_{16};
  std::vector<Worker> others_;
  std::map<int, Seconds> exiting_;  // The CPU time of each process.
  bool one_is_exiting_ = false;
};

}  // namespace memplan::detail
