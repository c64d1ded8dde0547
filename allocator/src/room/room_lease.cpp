#include "room/room_lease.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/hash.h"

namespace memplan::detail {
namespace {

// A lease that is in use has this to spare, so that blocks can shift in the pool without a page
// fault, and a request can grow a little without a system call.
std::uint64_t with_slack(std::uint64_t bytes, const Needs& needs) {
  return needs.is_moving || needs.for_all > 0 ? bytes + bytes / 8 + (4 << 20) : bytes;
}

// When nothing can move, the worker whose waiting request holds most is the one to refuse it.
auto turn_to_yield(const Needs& needs, std::uint64_t process) {
  return std::tuple(needs.held_waiting, -needs.first_since, process);
}

}  // namespace

void RoomLease::look(const Needs& needs, Seconds now) {
  service.read();
  Others sum;
  for (const Service::Worker& worker : service.others()) {
    if (!worker.is_alive) continue;
    const WorkerRecord& record = worker.record;
    const Needs& its = record.needs;
    ++sum.workers;
    mix(sum.members, record.process);
    sum.outside += record.outside;
    sum.resident += record.resident;
    sum.spilled += record.spilled;
    if (worker.is_stopped(now)) {
      sum.leased += record.resident;
      sum.kept += record.resident;
      continue;
    }
    sum.leased += std::max(record.lease, record.resident);
    sum.busy += its.is_busy ? 1 : 0;
    sum.heap += std::min(its.heap, less(record.lease, record.resident));
    sum.held += its.held;
    sum.kept += its.kept;
    sum.earlier += its.earlier;
    sum.spare += less(record.lease, its.claimed);
    sum.asked = std::max(sum.asked, record.asked);
    sum.best_room = std::max(sum.best_room, record.best_room);
    sum.moved_at = std::max(sum.moved_at, its.moved_at);
    sum.are_moving |= its.is_moving;
    sum.are_spilling |= its.is_spilling;
    sum.have_explorer |= its.has_explorer;
    if (its.first_since == Seconds::max()) continue;
    sum.yield_first |= turn_to_yield(its, record.process) > turn_to_yield(needs, own.process);
    if (its.for_first > 0 && (!sum.first || its.first_since < sum.first->needs.first_since))
      sum.first = record;
  }
  if (service.one_is_exiting()) sum.moved_at = now;
  others_ = sum;
  if (is_current()) service_outside_ = static_cast<std::int64_t>(own.outside + sum.outside) + rest_;

  // Waits are served in order, with the queue's own rule for overtaking.
  const bool is_behind = sum.first && sum.first->needs.first_since < needs.first_since;
  will_grow_ = is_behind || sum.earlier > 0;
  yielded_ = 0;
  if (!is_behind) return;
  const Needs& first = sum.first->needs;
  const std::uint64_t earlier = sum.earlier + needs.earlier;
  const std::uint64_t unreserved = less(whole_room(), sum.kept + needs.kept + earlier);
  if (earlier > 0 && less(first.for_first, first.claimed) > unreserved) return;
  yielded_ = less(first.for_first, sum.first->lease);
}

void RoomLease::extend(const Needs& needs, Seconds now) {
  look(needs, now);
  before_extending_ = own.lease;
  if (!limit) return;
  const bool is_of_use = available() >= needs.for_any || !others_.are_moving;
  const std::uint64_t wanted = std::min(with_slack(needs.for_all, needs), available());
  if (is_of_use && needs.for_all > 0 && service.has_slot()) own.lease = std::max(own.lease, wanted);
  may_explore_ = needs.wants_explorer && !others_.have_explorer;
  if (own.lease == before_extending_ && !may_explore_) return;
  publish(needs, now);
  look(needs, now);
  own.lease = std::max(before_extending_, std::min(own.lease, available()));
  may_explore_ &= !others_.have_explorer;
}

void RoomLease::settle(const Needs& needs, Seconds now) {
  own.lease = std::min(own.lease, std::max(before_extending_, with_slack(needs.claimed, needs)));
  may_explore_ = false;
  publish(needs, now);
}

// What other workers have given up already counts toward what is asked, so no more pages move than
// are needed.
void RoomLease::cut(const Needs& needs, std::uint64_t beside_pool) {
  const std::uint64_t in_use =
      with_slack(std::max(own.resident + beside_pool, needs.claimed), needs);
  const std::uint64_t unasked = less(whole_room(), others_.leased + others_.asked);
  own.lease = std::min(own.lease, std::max(std::min(in_use, unasked), needs.claimed));
}

// Pages that others give back cost them faults, so it asks only for what lets a wait go on.
void RoomLease::publish(const Needs& needs, Seconds now) {
  own.needs = limit ? needs : Needs{.is_busy = needs.is_busy, .is_spilling = needs.is_spilling};
  own.needs.has_explorer |= may_explore_;
  own.asked = 0;
  for (const std::uint64_t room : {own.needs.for_any, own.needs.for_first}) {
    const std::uint64_t lack = less(room + others_.leased + yielded_, whole_room());
    if (room > 0 && lack > 0 && lack <= others_.spare)
      own.asked = std::max(own.asked, less(room + yielded_, own.lease));
  }
  const bool nothing_moves = !needs.is_moving && !others_.are_moving;
  if (nothing_moves && own.needs.first_since < Seconds::max())
    own.asked = others_.spare > 0 ? boundless_bytes : 0;
  service.publish(own, now);
}

std::vector<MeasuredWorker> RoomLease::workers(Seconds now) const {
  std::vector<MeasuredWorker> all = {{getpid()}};
  for (const Service::Worker& worker : service.others()) {
    // One that has never served, as a parent of workers, has published nothing and counts in full.
    if (!worker.is_alive && worker.process != 0) all.push_back({worker.process, 0});
    if (!worker.is_alive) continue;
    all.push_back({worker.process});
    if (worker.process == 0 || worker.is_stopped(now)) {
      all.back().published_bytes = worker.record.outside + worker.record.resident;
    }
  }
  return all;
}

void RoomLease::note_rest(std::int64_t bytes, std::uint64_t members) {
  rest_ = bytes;
  rest_members_ = members;
}

std::uint64_t RoomLease::service_bytes() const {
  return std::max<std::int64_t>(
      service_outside_ + static_cast<std::int64_t>(others_.resident + own.resident), 0);
}

// The figure for what is outside is negative where the pools' figures count shared pages twice.
std::uint64_t RoomLease::whole_room() const {
  if (!limit) return boundless_bytes;
  const std::uint64_t in_pools = others_.resident + own.resident;
  return less(*limit + in_pools, margin_of(*limit, 1 + others_.workers) + service_bytes());
}

// What others have reserved for malloc is soon counted as outside too. That holds back new requests
// here, but not those that have started.
void RoomLease::restrict(Supply& supply, std::uint64_t claimed) const {
  if (!limit) return;
  const std::uint64_t for_open =
      std::min(claimed, less(whole_room(), others_.leased - others_.heap));
  supply.room = std::min({supply.room, own.lease, std::max(available(), for_open)});
  supply.leeway /= 1 + others_.workers;
  supply.may_return += less(others_.leased, others_.held);
  supply.will_grow = will_grow_;
  supply.may_explore = may_explore_;
}

}  // namespace memplan::detail
