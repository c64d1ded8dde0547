#include "replay/schedule.h"

#include <algorithm>
#include <utility>

#include "memplan/error.h"
#include "memplan/verify.h"
#include "pool/live_slices.h"

namespace memplan::detail {
namespace {

using Kind = Schedule::Step::Kind;

// The planner has the same limit, under which no sum of sizes overflows.
constexpr std::uint64_t max_arena_bytes = std::uint64_t{1} << 44;

// Up to this, replay's own check is several times faster than the verifier.
constexpr std::size_t max_live_slices_to_list = 256;

std::shared_ptr<const Schedule::Order> order_of(Plan plan) {
  verify_plan(plan);
  auto order = std::make_shared<Schedule::Order>();
  order->plan = std::move(plan);
  const Trace& trace = order->plan.trace;
  order->slots.reserve(trace.allocations.size());
  std::vector<Schedule::Visit>* node = nullptr;
  std::size_t live = 0;
  for (std::uint32_t step = 0; step < trace.events.size(); ++step) {
    const Event event = trace.events[step];
    const auto allocations = static_cast<std::uint32_t>(order->slots.size());
    if (event.kind == Event::Kind::node) {
      node = &order->visits[event.id];
      node->push_back({allocations, allocations});
    } else if (event.kind == Event::Kind::allocate) {
      order->slots.push_back({step});
      order->max_live_slices = std::max(order->max_live_slices, ++live);
      if (node != nullptr) node->back().end_slot = allocations + 1;
    } else {
      order->slots[event.id].free_step = step;
      order->slots[event.id].next_after_free = allocations;
      --live;
    }
  }
  return order;
}

}  // namespace

Schedule::Schedule(Plan unverified) : order(order_of(std::move(unverified))) {
  std::vector<std::uint64_t> offsets(slots.size());
  sizes.reserve(slots.size());
  auto offset = plan.offsets.begin();
  for (std::size_t id = 0; id < slots.size(); ++id) {
    sizes.push_back(plan.trace.allocations[id].size);
    if (slots[id].free_step != 0) offsets[id] = *offset++;
  }
  list_steps(offsets, 0);
}

Schedule::Schedule(const Schedule& sample, std::vector<std::uint64_t> its_sizes,
                   std::span<const std::uint64_t> offsets,
                   std::optional<std::uint64_t> looping_bytes)
    : order(sample.order),
      sizes(std::move(its_sizes)),
      is_derived(true),
      may_loop(looping_bytes.has_value()) {
  if (sizes.size() != slots.size() || offsets.size() != slots.size()) {
    throw Error("a derived plan has the wrong number of sizes or offsets");
  }
  list_steps(offsets,
             round_up(std::min(looping_bytes.value_or(0), max_arena_bytes), slot_alignment));
  check_derived_slots();
}

void Schedule::list_steps(std::span<const std::uint64_t> offsets, std::uint64_t min_arena_bytes) {
  const std::vector<Event>& events = plan.trace.events;
  steps.resize(events.size() + 1);
  arena_bytes = min_arena_bytes;
  for (std::uint32_t id = 0; id < slots.size(); ++id) {
    const auto [step, free_step, next] = slots[id];
    // An empty slice has no address of its own, so its free could not be told from another's.
    if (sizes[id] == 0)
      throw Error("allocation " + std::to_string(id) + " of the plan has no bytes");
    if (sizes[id] > max_arena_bytes || offsets[id] > max_arena_bytes - sizes[id] ||
        offsets[id] % slot_alignment != 0) {
      throw Error("allocation " + std::to_string(id) + " of the plan has no valid place");
    }
    (free_step != 0 ? slot_bytes : output_bytes) += sizes[id];
    steps[step] = {.id = id, .kind = Kind::outliving};
    if (free_step == 0) continue;
    const Range range = {offsets[id], offsets[id] + round_up(sizes[id], slot_alignment)};
    steps[step] = {.range = range, .id = id, .kind = Kind::slice};
    steps[free_step] = {.range = range, .id = id, .kind = Kind::free};
    arena_bytes = std::max(arena_bytes, range.end);
  }
  // A run that may go back to earlier steps keeps its whole arena.
  const bool repeats = may_loop || std::ranges::any_of(visits, [](const auto& node) {
                         return node.second.size() > 1;
                       });
  std::uint64_t top = repeats ? arena_bytes : 0;
  steps.back().top = top;
  for (std::size_t step = events.size(); step-- > 0;) {
    if (events[step].kind == Event::Kind::node)
      steps[step] = {.id = events[step].id, .kind = Kind::node};
    steps[step].top = top;
    top = std::max(top, steps[step].range.end);
  }
  const Loads loads = loads_with(sizes);
  bound_bytes = loads.bound;
  peak_bytes = loads.peak;
}

void Schedule::check_derived_slots() const {
  if (order->max_live_slices > max_live_slices_to_list) {
    std::vector<Buffer> buffers = buffers_of(plan.trace);
    Offsets offsets;
    offsets.reserve(buffers.size());
    for (Buffer& buffer : buffers) {
      buffer.size = steps[buffer.lower].range.size();
      offsets.push_back(steps[buffer.lower].range.begin);
    }
    verify_offsets(buffers, offsets);
    return;
  }
  LiveSlices live;
  live.reserve(order->max_live_slices);
  for (const Step& step : steps) {
    if (step.kind == Kind::free) live.erase(step.range.begin);
    if (step.kind != Kind::slice) continue;
    if (!live.is_free(step.range)) throw Error("the slots of a derived plan overlap");
    live.insert({step.range});
  }
}

Schedule::Loads Schedule::loads_with(std::span<const std::uint64_t> other_sizes) const {
  Loads most;
  std::uint64_t in_slots = 0;
  std::uint64_t in_all = 0;
  for (const Event event : plan.trace.events) {
    if (event.kind == Event::Kind::node) continue;
    const std::uint64_t size = round_up(other_sizes[event.id], slot_alignment);
    const std::uint64_t change = event.kind == Event::Kind::allocate ? size : -size;
    most.bound = std::max(most.bound, in_slots += slots[event.id].free_step != 0 ? change : 0);
    most.peak = std::max(most.peak, in_all += change);
  }
  return most;
}

std::uint64_t peak_bytes_of(const Trace& trace) {
  std::uint64_t live = 0;
  std::uint64_t peak = 0;
  for (const Event event : trace.events) {
    if (event.kind == Event::Kind::node) continue;
    const std::uint64_t size = round_up(trace.allocations[event.id].size, slot_alignment);
    peak = std::max(peak, live += event.kind == Event::Kind::allocate ? size : -size);
  }
  return peak;
}

}  // namespace memplan::detail
