#include "replay/schedule.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "memplan/error.h"

namespace memplan::detail {
namespace {

using Kind = Schedule::Step::Kind;

void place_slots(Schedule& schedule) {
  const Trace& trace = schedule.plan.trace;
  schedule.slots.resize(trace.allocations.size());
  std::uint32_t allocations = 0;
  for (std::uint32_t step = 0; step < trace.events.size(); ++step) {
    const Event event = trace.events[step];
    if (event.kind == Event::Kind::allocate) {
      schedule.slots[event.id].step = step;
      ++allocations;
    } else if (event.kind == Event::Kind::free) {
      schedule.slots[event.id].free_step = step;
      schedule.slots[event.id].next_after_free = allocations;
    }
  }
  auto offset = schedule.plan.offsets.begin();
  for (std::size_t id = 0; id < schedule.slots.size(); ++id) {
    Schedule::Slot& slot = schedule.slots[id];
    const std::uint64_t size = trace.allocations[id].size;
    // An empty slice has no address of its own, so its free could not be told from another's.
    if (size == 0) throw Error("allocation " + std::to_string(id) + " of the plan has no bytes");
    slot.log2_size = std::log2(static_cast<float>(size));
    if (slot.free_step == 0) continue;
    slot.range = {*offset, *offset + round_up(size, slot_alignment)};
    ++offset;
    schedule.slot_bytes += slot.range.size();
  }
}

void list_steps(Schedule& schedule) {
  std::uint64_t live = 0;
  std::uint32_t allocations = 0;
  std::vector<Schedule::Visit>* node = nullptr;
  schedule.steps.reserve(schedule.plan.trace.events.size() + 1);
  for (const Event event : schedule.plan.trace.events) {
    Schedule::Step step{.id = event.id, .kind = Kind::node};
    if (event.kind == Event::Kind::node) {
      node = &schedule.visits[event.id];
      node->push_back({allocations, allocations});
    } else if (step.range = schedule.slots[event.id].range; event.kind == Event::Kind::free) {
      step.kind = Kind::free;
      live -= step.range.size();
    } else {
      step.kind = step.range.size() > 0 ? Kind::slice : Kind::outliving;
      live += step.range.size();
      ++allocations;
      if (node != nullptr) node->back().end_slot = allocations;
    }
    schedule.bound_bytes = std::max(schedule.bound_bytes, live);
    schedule.steps.push_back(step);
  }
  schedule.steps.emplace_back();
}

void find_tops(Schedule& schedule) {
  // A run may go back to a node that occurs twice, so it keeps its whole arena.
  const bool repeats =
      std::ranges::any_of(schedule.visits, [](const auto& node) { return node.second.size() > 1; });
  std::uint64_t top = repeats ? schedule.arena_bytes : 0;
  for (auto step = schedule.steps.rbegin(); step != schedule.steps.rend(); ++step) {
    step->top = top;
    top = std::max(top, step->range.end);
  }
}

void sort_slots_by_size(Schedule& schedule) {
  auto& order = schedule.slots_by_size;
  for (std::uint32_t id = 0; id < schedule.slots.size(); ++id) {
    if (schedule.slots[id].range.size() > 0) order.push_back(id);
  }
  const auto key = [&](std::uint32_t id) {
    return std::pair(schedule.slots[id].range.size(), schedule.slots[id].range.begin);
  };
  std::ranges::stable_sort(order, {}, key);
  order.erase(std::ranges::unique(order, {}, key).begin(), order.end());
}

}  // namespace

Schedule::Schedule(Plan unverified) : plan(std::move(unverified)), arena_bytes(verify_plan(plan)) {
  place_slots(*this);
  list_steps(*this);
  find_tops(*this);
  sort_slots_by_size(*this);
}

}  // namespace memplan::detail
