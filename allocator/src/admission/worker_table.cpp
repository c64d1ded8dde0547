#include "admission/worker_table.h"

#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/hash.h"

namespace memplan::detail {
namespace {

// A read that meets a write gets part of each record. Damage stays, and then the last whole one
// counts until its worker's next heartbeat.
constexpr int max_reads = 3;
// It changes with the meaning of a record, so that other versions' records count as damaged.
constexpr std::uint64_t record_version = 1;

using Words = std::array<std::uint64_t, sizeof(WorkerRecord) / sizeof(std::uint64_t)>;

// The words are mixed apart, so that the processor works on several at once.
std::uint64_t checksum_of(const WorkerRecord& record) {
  const auto words = std::bit_cast<Words>(record);
  std::uint64_t sum = 0;
  for (std::size_t index = 0; index + 1 < words.size(); ++index) {
    std::uint64_t hash = (record_version << 8 | index) * 0xd6e8feb86659fd93;
    mix(hash, words[index]);
    sum += hash;
  }
  return sum;
}

bool is_same(const WorkerRecord& one, const WorkerRecord& other) {
  return std::bit_cast<Words>(one) == std::bit_cast<Words>(other);
}

}  // namespace

std::uint64_t WorkerTable::token_of(std::size_t slot) {
  std::uint64_t token = 0;
  mix(token, slot);
  return token;
}

void WorkerTable::publish(WorkerRecord record, Seconds now) {
  record.rest = rest_;
  record.heartbeat = published_.heartbeat;
  record.checksum = published_.checksum;
  if (is_same(record, published_) && now < published_.heartbeat + heartbeat_interval) return;
  record.heartbeat = std::max(now, Seconds(1e-9));
  record.checksum = checksum_of(record);
  published_ = record;
  if (own_slot_ < WorkerFile::max_slots) file_.write(own_slot_, record);
}

// True if every record was whole.
bool WorkerTable::read_once() {
  std::size_t count = file_.read(buffer_);
  while (count == buffer_.size() && count < WorkerFile::max_slots) {
    buffer_.resize(2 * count);
    count = file_.read(buffer_);
  }
  slots_.resize(std::max(slots_.size(), count));
  bool all_are_whole = true;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    if (slot.was_read || index == own_slot_) continue;
    const bool is_new = index < count && !(slot.is_whole && is_same(slot.record, buffer_[index]));
    slot.was_read = is_new ? buffer_[index].checksum == checksum_of(buffer_[index]) : index < count;
    all_are_whole &= slot.was_read || index >= count;
    if (!is_new || !slot.was_read) continue;
    slot.record = buffer_[index];
    slot.is_whole = true;
  }
  return all_are_whole;
}

WorkerTable::Others WorkerTable::read(Seconds now) {
  // What was published must be visible to others before their records are read.
  static constinit std::atomic<int> fence{0};
  fence.fetch_add(1, std::memory_order_seq_cst);
  for (Slot& slot : slots_) slot.was_read = false;
  for (int reads = 0; reads < max_reads && !read_once();) ++reads;

  Others others{.tokens = token_of(own_slot_)};
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const WorkerRecord& record = slots_[index].record;
    if (record.rest.measured_at > rest_.measured_at) rest_ = record.rest;
    if (record.heartbeat == Seconds(0)) continue;
    ++others.workers;
    others.tokens += token_of(index);
    others.outside_bytes += record.outside_bytes;
    others.pool_bytes += record.pool_bytes;
    if (now > record.heartbeat + silence_of_stopped) {
      others.idle_bytes += record.pool_bytes;
      continue;
    }
    others.spare_bytes += record.spare_bytes;
    others.idle_bytes += record.idle_bytes;
    others.short_by_bytes = std::max(others.short_by_bytes, record.short_by_bytes);
    others.lack_memory |= record.lacks_memory != 0;
    others.queue.add(record.queue);
  }
  return others;
}

void WorkerTable::note_rest(const WorkerRecord::Rest& rest) {
  if (rest.measured_at >= rest_.measured_at) rest_ = rest;
}

std::vector<std::optional<WorkerRecord>> WorkerTable::others() const {
  std::vector<std::optional<WorkerRecord>> records(slots_.size());
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (index != own_slot_ && (!slot.was_read || slot.record.heartbeat != Seconds(0))) {
      records[index] = slot.record;
    }
  }
  return records;
}

void WorkerTable::clear(std::size_t slot) {
  WorkerRecord empty{.rest = rest_};
  empty.checksum = checksum_of(empty);
  if (slot < WorkerFile::max_slots) file_.write(slot, empty);
  if (slot < slots_.size()) slots_[slot] = {empty, true, true};
}

}  // namespace memplan::detail
