#include "room/service.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <span>
#include <utility>

#include "base/hash.h"

namespace memplan::detail {
namespace {

constexpr Seconds heartbeat_interval{0.1};
// A read that meets a write gets part of each record. Damage stays, and then the last whole record
// counts until its worker's next heartbeat.
constexpr int max_reads = 3;
// It changes with the meaning of a record, so that other versions' records count as damaged.
constexpr std::uint64_t record_version = 3;

using Words = std::array<std::uint64_t, sizeof(WorkerRecord) / sizeof(std::uint64_t)>;

std::uint64_t checksum_of(const WorkerRecord& record) {
  const auto words = std::bit_cast<Words>(record);
  std::uint64_t hash = record_version;
  for (const std::uint64_t word : std::span(words).first(words.size() - 1)) mix(hash, word);
  return hash;
}

// Zero once it has gone.
Seconds cpu_time_of_process(int process) {
  clockid_t clock = 0;
  return clock_getcpuclockid(process, &clock) == 0 ? linux_system().cpu_time_of(clock) : Seconds(0);
}

}  // namespace

void Service::check() {
  if (has_left_) return;
  if (!slot_ || !folder_.is_current()) {
    slot_.reset();
    slot_ = folder_.join();
    // Until it publishes, others measure it as they do any process.
    published_ = {};
    folder_.write(*slot_, std::as_bytes(std::span(&published_, 1)));
  }
  read();
  for (std::size_t slot = 0; slot < others_.size(); ++slot) {
    Worker& worker = others_[slot];
    const int holder = slot != slot_ ? folder_.holder_of(slot).value_or(-1) : -1;
    worker.is_alive &= holder >= 0;
    if (worker.process > 0 && worker.record.needs.is_exiting) exiting_.try_emplace(worker.process);
    worker.process = std::max(holder, 0);
  }
  one_is_exiting_ = false;
  for (auto one = exiting_.begin(); one != exiting_.end();) {
    const Seconds time = cpu_time_of_process(one->first);
    one_is_exiting_ |= time > std::exchange(one->second, time);
    one = time == Seconds(0) ? exiting_.erase(one) : std::next(one);
  }
}

void Service::publish(WorkerRecord record, Seconds now) {
  record.heartbeat = published_.heartbeat;
  const bool is_new = checksum_of(record) != published_.checksum;
  if (!slot_ || (!is_new && now < published_.heartbeat + heartbeat_interval)) return;
  record.heartbeat = now;
  record.checksum = checksum_of(record);
  published_ = record;
  folder_.write(*slot_, std::as_bytes(std::span(&record, 1)));
}

void Service::read() {
  // What was published must be visible to others before their records are read.
  static constinit std::atomic<int> fence{0};
  fence.fetch_add(1, std::memory_order_seq_cst);
  bool all_are_whole = false;
  for (int reads = 0; reads < max_reads && !std::exchange(all_are_whole, true); ++reads) {
    std::size_t count = 0;
    while ((count = folder_.read(std::as_writable_bytes(std::span(buffer_)))) == buffer_.size() &&
           count < ServiceFolder::max_slots) {
      buffer_.resize(2 * count);
    }
    others_.resize(std::max(others_.size(), count));
    for (std::size_t slot = 0; slot < count; ++slot) {
      const WorkerRecord& record = buffer_[slot];
      if (slot == slot_ ||
          std::bit_cast<Words>(record) == std::bit_cast<Words>(others_[slot].record))
        continue;
      const bool is_whole = record.process == 0 || record.checksum == checksum_of(record);
      if (is_whole) others_[slot] = {record, record.process != 0, others_[slot].process};
      all_are_whole &= is_whole;
    }
  }
}

void Service::leave() noexcept {
  has_left_ = published_.needs.is_exiting = true;
  publish(published_, published_.heartbeat);
  slot_.reset();
  folder_.leave();
}

}  // namespace memplan::detail
