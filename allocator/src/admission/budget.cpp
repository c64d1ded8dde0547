#include "admission/budget.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Kept back for what is taken between two measurements, and what huge pages round up.
constexpr std::uint64_t margin_bytes = 4 << 20;
constexpr std::uint64_t margin_share = 64;
// A pool that grows tells the others of this much more, so that small blocks cost no system call.
constexpr std::uint64_t growth_step_bytes = 4 << 20;
// Less than this is not worth asking another process for.
constexpr std::uint64_t min_spare_bytes = 1 << 20;
// Requests that follow each other within this time share one exchange with the other workers. It is
// no longer than those who wait take to notice a change anyway.
constexpr Seconds time_that_a_look_stands{0.002};

// All its requests keep to their estimates, so that only the sum of those matters to others.
bool is_ordinary(const QueueSummary& queue) {
  return queue.explorer_kind == 0 && queue.explorer_wanted_since == Seconds::max() &&
         queue.growth_bytes == 0 && queue.owed_bytes == 0;
}

}  // namespace

bool Budget::set_limits(std::optional<std::uint64_t> of_process,
                        std::optional<std::uint64_t> of_service, std::uint64_t lag_bytes) {
  if (of_process == process_limit_ && of_service == service_limit_) return false;
  best_room_ = 0;
  is_measured_ = false;
  process_limit_ = of_process;
  service_limit_ = of_service;
  lag_bytes_ = lag_bytes;
  return true;
}

void Budget::look_at_others(Seconds now) {
  if (table_ == nullptr) return;
  standing_.reset();
  looked_at_ = now;
  others_ = table_->read(now);
  rest_ = table_->rest();
}

// It is negative where the pools' figures count shared pages twice, or pages that have gone.
std::int64_t Budget::service_outside() const {
  return std::max(static_cast<std::int64_t>(outside_ + others_.outside_bytes) + rest_.bytes,
                  -static_cast<std::int64_t>(others_.pool_bytes + pool_bytes_));
}

std::uint64_t Budget::service_bytes() const {
  return service_outside() + others_.pool_bytes + pool_bytes_;
}

std::uint64_t Budget::process_room() const {
  if (!process_limit_) return boundless_bytes;
  return less(*process_limit_ + inherited_,
              outside_ + margin_bytes + *process_limit_ / margin_share + lag_bytes_);
}

std::uint64_t Budget::service_room() const {
  if (!service_limit_) return boundless_bytes;
  const std::uint64_t margins =
      *service_limit_ / margin_share + (1 + others_.workers) * (margin_bytes + lag_bytes_);
  return std::max<std::int64_t>(
      static_cast<std::int64_t>(*service_limit_ - margins) - service_outside(), 0);
}

std::uint64_t Budget::limit_bytes() const {
  return is_service_limit() || !process_limit_ ? service_limit_.value_or(0) : *process_limit_;
}

Supply Budget::supply(const Usage& usage) {
  if (is_current()) best_room_ = std::max(best_room_, open_room());
  Supply supply{.room = process_room(), .used = usage.used_bytes, .now = usage.now};
  supply.whole_room = supply.room;
  supply.elsewhere.busy_queues = others_.queue.busy_queues;
  if (!service_limit_) return supply;
  const std::uint64_t shared_room = less(service_room(), others_.pool_bytes);
  supply.room = std::min(supply.room, shared_room);
  supply.whole_room = std::min(supply.whole_room, less(service_room(), others_.idle_bytes));
  supply.idle_elsewhere = open_room() - supply.whole_room;
  supply.elsewhere = others_.queue;
  // What others were promised comes first out of the room that this process may not use anyway.
  supply.elsewhere.promised_bytes = less(others_.queue.promised_bytes, shared_room - supply.room);
  supply.awaits_spare_pages = others_.spare_bytes > 0;
  return supply;
}

std::uint64_t Budget::spare_bytes(const Usage& usage) const {
  const std::uint64_t spare = less(pool_bytes_, usage.used_bytes + queue_.totals().promised);
  return has_spare_pages_ && spare >= min_spare_bytes ? spare : 0;
}

bool Budget::lacks_memory(const Supply& supply) const {
  return queue_.is_at_standstill() ||
         (queue_.has_waits() &&
          static_cast<std::int64_t>(queue_.lacking_bytes()[1]) > queue_.free_bytes(supply));
}

// Pages that others give back cost them faults, so only as many as let something start are asked.
std::uint64_t Budget::short_by(const Supply& supply) const {
  if (!queue_.has_waits()) return 0;
  if (queue_.is_at_standstill() && others_.queue.moving == 0) return others_.spare_bytes;
  std::uint64_t most = 0;
  for (const std::uint64_t bytes : queue_.lacking_bytes()) {
    const std::int64_t lack = static_cast<std::int64_t>(bytes) - queue_.free_bytes(supply);
    if (lack <= static_cast<std::int64_t>(others_.spare_bytes)) {
      most = std::max<std::int64_t>(static_cast<std::int64_t>(most), lack);
    }
  }
  return most;
}

WorkerRecord Budget::record(const Usage& usage, std::uint64_t to_be_promised) {
  const Supply now = supply(usage);
  const Queue::Totals& totals = queue_.totals();
  pool_bytes_ = std::max(pool_bytes_, usage.used_bytes);
  WorkerRecord record{.outside_bytes = outside_,
                      .pool_bytes = pool_bytes_,
                      .spare_bytes = spare_bytes(usage),
                      .idle_bytes = less(usage.used_bytes, totals.held),
                      .short_by_bytes = short_by(now),
                      .lacks_memory = lacks_memory(now) ? 1U : 0U,
                      .queue = queue_.summary()};
  // The pool's free pages, which others count already, serve this process's promises first.
  record.queue.promised_bytes =
      less(usage.used_bytes + record.queue.promised_bytes + to_be_promised, pool_bytes_);
  if (service_limit_) return record;
  // It shares only the cores, so others must not wait for its requests.
  record.queue = {.busy_queues = record.queue.busy_queues};
  record.idle_bytes = record.pool_bytes;
  record.spare_bytes = record.short_by_bytes = record.lacks_memory = 0;
  return record;
}

bool Budget::stands_for(const WorkerRecord& record, Seconds now) const {
  return standing_ && now < looked_at_ + time_that_a_look_stands &&
         record.pool_bytes == standing_->pool_bytes &&
         record.queue.promised_bytes <= standing_->promised_bytes && is_ordinary(record.queue);
}

Supply Budget::supply_for_decisions(const Usage& usage) {
  if (table_ == nullptr) return supply(usage);
  WorkerRecord intent = record(usage, queue_.asked_bytes());
  if (stands_for(intent, usage.now)) {
    const Supply known = supply(usage);
    if (static_cast<std::int64_t>(queue_.asked_bytes()) <= queue_.free_bytes(known)) return known;
  }
  // Any wait may end with its request as the explorer.
  if (service_limit_ && queue_.has_waits() && intent.queue.explorer_kind == 0) {
    intent.queue.explorer_kind = 1;
  }
  table_->publish(intent, usage.now);
  look_at_others(usage.now);
  return supply(usage);
}

void Budget::publish(const Usage& usage) {
  if (table_ == nullptr) return;
  const WorkerRecord present = record(usage, 0);
  if (!queue_.has_waits() && stands_for(present, usage.now)) return;
  table_->publish(present, usage.now);
  const bool nobody_waits = !queue_.has_waits() && others_.queue.first_since == Seconds::max() &&
                            is_ordinary(others_.queue) && !others_.lack_memory;
  standing_.reset();
  if (present.queue.moving > 0 && is_ordinary(present.queue) && nobody_waits) {
    standing_ = {present.pool_bytes, present.queue.promised_bytes};
  }
}

bool Budget::try_to_hold(std::uint64_t bytes, const Usage& usage) {
  if (bytes > supply(usage).room) return false;
  has_spare_pages_ = true;
  if (table_ == nullptr || bytes <= pool_bytes_) return true;
  const std::uint64_t before = std::exchange(pool_bytes_, bytes + growth_step_bytes);
  publish(usage);
  look_at_others(usage.now);
  const std::uint64_t room = supply(usage).room;
  if (pool_bytes_ <= room) return true;
  pool_bytes_ = bytes <= room ? room : before;
  publish(usage);
  return bytes <= room;
}

// A block that the pool has just served is in `usage` twice, so that must not lift it past the
// room.
std::uint64_t Budget::ceiling(const Usage& usage) {
  const std::uint64_t room = supply(usage).room;
  std::uint64_t most = less(room, queue_.totals().heap);
  if (table_ != nullptr && service_limit_) most = std::min(most, pool_bytes_);
  return std::max(most, std::min(usage.used_bytes, room));
}

std::uint64_t Budget::ceiling_for_others(const Usage& usage) {
  const std::uint64_t most = ceiling(usage);
  if (!service_limit_) return most;
  // What others' requests were promised is theirs, whether or not they have asked for it yet.
  const Supply now = supply(usage);
  const std::uint64_t kept = std::min(less(pool_bytes_, others_.short_by_bytes),
                                      less(now.room, now.elsewhere.promised_bytes));
  return std::min(most, std::max(kept, usage.used_bytes + queue_.totals().promised));
}

void Budget::note_pool(std::uint64_t resident_bytes, bool has_spare_pages) {
  // Under a service's limit the pool is held within what was published, so that can only fall.
  pool_bytes_ =
      service_limit_ && pool_bytes_ > 0 ? std::min(pool_bytes_, resident_bytes) : resident_bytes;
  has_spare_pages_ = has_spare_pages;
  if (is_current()) service_peak_bytes_ = std::max(service_peak_bytes_, service_bytes());
}

}  // namespace memplan::detail
