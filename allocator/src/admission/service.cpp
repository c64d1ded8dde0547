#include "admission/service.h"

#include <unistd.h>

#include <thread>

namespace memplan::detail {
namespace {

// A worker that has died keeps its reservation until the next check.
constexpr Seconds check_interval{0.02};
// The service is measured this often, unless that would take more than one part in this many of a
// core.
constexpr Seconds measuring_interval{0.1};
constexpr double measuring_share = 100;

// The measurement takes long, so it is done without the ledger's lock. This keeps out other
// threads.
class Exclusively {
 public:
  Exclusively(std::atomic<bool>& is_busy, bool waits) : is_busy_(is_busy) {
    while (!(has_it_ = !is_busy.exchange(true, std::memory_order_acquire)) && waits) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  Exclusively(const Exclusively&) = delete;
  Exclusively& operator=(const Exclusively&) = delete;
  ~Exclusively() {
    if (has_it_) is_busy_.store(false, std::memory_order_release);
  }
  explicit operator bool() const { return has_it_; }

 private:
  std::atomic<bool>& is_busy_;
  bool has_it_ = false;
};

}  // namespace

Service::Service(const Limits& limits, System& system, Ledger& ledger)
    : system_(system),
      ledger_(ledger),
      identity_(*limits.service_identity),
      scope_(limits.service_scope),
      folder_(identity_, system.shared_places()) {
  join();
  check_workers(false, limits.is_share, true);
}

// Without a slot it counts the other workers as it does any process, and tries again later.
void Service::join() {
  Lock lock(ledger_.mutex);
  if (is_worker_) ledger_.budget.set_table(nullptr);
  lock.unlock();
  const std::optional<std::size_t> slot = folder_.join();
  has_slot_ = slot.has_value();
  is_worker_ = false;
  table_ = std::make_unique<WorkerTable>(folder_, slot.value_or(WorkerFile::max_slots));
}

// The rest holds what workers share, so it is wrong once one has come or gone. The dead are cleared
// only together with a new one.
void Service::check_workers(bool is_worker, bool counts_memory, bool must_measure) {
  const Seconds now = system_.now();
  Lock lock(ledger_.mutex);
  const std::uint64_t tokens = table_->read(now).tokens;
  const WorkerRecord::Rest known = table_->rest();
  const std::vector<std::optional<WorkerRecord>> records = table_->others();
  lock.unlock();

  std::vector<Worker> workers;
  std::vector<std::size_t> dead;
  WorkerRecord::Rest rest{.measured_at = now};
  const auto add = [&](std::size_t slot, Worker worker) {
    workers.push_back(worker);
    rest.workers += WorkerTable::token_of(slot);
  };
  if (is_worker) add(table_->own_slot(), {getpid()});
  for (std::size_t slot = 0; slot < records.size(); ++slot) {
    if (!records[slot]) continue;
    const WorkerRecord& record = *records[slot];
    if (const std::optional<int> process = folder_.holder_of(slot); !process) {
      if (folder_.try_claim(slot)) dead.push_back(slot);
    } else if (*process == 0 || now > record.heartbeat + WorkerTable::silence_of_stopped) {
      if (record.heartbeat > Seconds(0)) {
        add(slot, {*process, record.outside_bytes + record.pool_bytes});
      }
    } else {
      add(slot, {*process});
    }
  }
  const bool measures =
      counts_memory &&
      (must_measure || !dead.empty() || known.workers != tokens ||
       now > known.measured_at + std::max(measuring_interval, measuring_share * measuring_time_));
  if (measures) {
    const Seconds cpu_time = system_.cpu_time_of(system_.thread_id());
    rest.bytes = measure_rest(scope_, workers);
    measuring_time_ = system_.cpu_time_of(system_.thread_id()) - cpu_time;
  }

  lock.lock();
  if (measures) table_->note_rest(rest);
  for (const std::size_t slot : dead) table_->clear(slot);
  if (is_worker) {
    ledger_.budget.set_table(table_.get());
    ledger_.budget.look_at_others(system_.now());
    ledger_.budget.publish(ledger_.usage(system_.now()));
  } else {
    table_->clear(table_->own_slot());
  }
  lock.unlock();
  for (const std::size_t slot : dead) folder_.release(slot);
}

void Service::maintain(bool counts_memory, bool must_measure) {
  const Exclusively exclusively(is_busy_, must_measure);
  const Seconds now = system_.now();
  if (!exclusively || has_left_ || (now < next_check_ && !must_measure)) return;
  next_check_ = now + check_interval;
  if (!has_slot_ || !folder_.is_current()) join();
  check_workers(true, counts_memory, must_measure || !std::exchange(is_worker_, true));
  is_worker_ = true;
}

// The child has the parent's file, and none of its locks.
void Service::start_again_in_child() {
  ledger_.budget.set_table(nullptr);
  is_busy_.store(false, std::memory_order_relaxed);
  has_slot_ = is_worker_ = false;
  next_check_ = Seconds(0);
}

void Service::leave() noexcept {
  const Exclusively exclusively(is_busy_, true);
  if (std::exchange(has_left_, true)) return;
  Lock lock(ledger_.mutex);
  if (is_worker_) ledger_.budget.set_table(nullptr);
  lock.unlock();
  folder_.leave();
}

}  // namespace memplan::detail
