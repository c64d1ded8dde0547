#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "admission/supply.h"

namespace memplan::detail {

/// All that one process tells the others of its service.
struct WorkerRecord {
  /// What the service holds beyond its workers' own figures: other processes and mapped files, less
  /// the pages that workers share. Whoever measured it last has the newest.
  struct Rest {
    std::int64_t bytes = 0;
    Seconds measured_at = Seconds::min();
    std::uint64_t workers = 0;  ///< The sum of token_of() over the slots that it took for workers.
  };

  std::uint64_t outside_bytes = 0;   ///< Outside its pool.
  std::uint64_t pool_bytes = 0;      ///< Its pool stays within this, which others have seen.
  std::uint64_t spare_bytes = 0;     ///< The part of that which it gives back on request.
  std::uint64_t idle_bytes = 0;      ///< The part that tensors hold outside any request.
  std::uint64_t short_by_bytes = 0;  ///< It asks the others for this much of their spare pages.
  std::uint64_t lacks_memory = 0;    ///< If not 0, it asks them to trim their heaps.
  QueueSummary queue;
  Rest rest;
  Seconds heartbeat{0};  ///< Zero in a slot that no process has.
  std::uint64_t checksum = 0;
};

/// The seam to the file that a service's processes share: one slot for each, which only it writes.
/// No call waits for another process, and a process's claims end when it does.
class WorkerFile {
 public:
  static constexpr std::size_t max_slots = 1024;

  virtual ~WorkerFile() = default;
  /// Returns how many there are. Any of them may be damaged.
  virtual std::size_t read(std::span<WorkerRecord> records) = 0;
  virtual void write(std::size_t slot, const WorkerRecord& record) = 0;
};

/// One process's view of a WorkerFile. There is no lock to leave held, so a process may die or be
/// stopped anywhere. To take something, it publishes that it has, and then reads the others: of two
/// that do so at once, at least one sees the other. The gate's lock guards it.
class WorkerTable {
 public:
  /// A worker that has been silent this long is stopped. What it holds still counts, but not what
  /// it was promised or is waiting for.
  static constexpr Seconds silence_of_stopped{2};
  static constexpr Seconds heartbeat_interval{0.1};

  /// The sum of the other workers' records.
  struct Others {
    std::uint64_t workers = 0;
    std::uint64_t tokens = 0;  ///< As Rest::workers, with this process's own.
    std::uint64_t outside_bytes = 0;
    std::uint64_t pool_bytes = 0;
    std::uint64_t spare_bytes = 0;
    std::uint64_t idle_bytes = 0;
    std::uint64_t short_by_bytes = 0;  ///< The most.
    bool lack_memory = false;
    QueueSummary queue;
  };

  WorkerTable(WorkerFile& file, std::size_t own_slot) : file_(file), own_slot_(own_slot) {}

  static std::uint64_t token_of(std::size_t slot);
  std::size_t own_slot() const { return own_slot_; }

  void publish(WorkerRecord record, Seconds now);
  Others read(Seconds now);

  void note_rest(const WorkerRecord::Rest& rest);
  const WorkerRecord::Rest& rest() const { return rest_; }

  /// By slot: the last whole record of each worker, or nothing if the slot is known to be empty. A
  /// slot that is damaged and was never read whole has a record of zeros.
  std::vector<std::optional<WorkerRecord>> others() const;
  /// Marks a slot as empty, and passes the rest on. No other process may have it.
  void clear(std::size_t slot);

 private:
  struct Slot {
    WorkerRecord record;
    bool is_whole = false;
    bool was_read = false;  // Whole, by the latest read.
  };

  bool read_once();

  WorkerFile& file_;
  const std::size_t own_slot_;
  WorkerRecord published_;
  WorkerRecord::Rest rest_;
  std::vector<WorkerRecord> buffer_{16};
  std::vector<Slot> slots_;
};

}  // namespace memplan::detail
