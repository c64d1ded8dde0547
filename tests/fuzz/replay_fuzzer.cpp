// Any plan that the verifier accepts, against any events, never yields overlapping live slices.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>

#include "memplan/error.h"
#include "replay/replay.h"

namespace {

using namespace memplan;

void require(bool condition) {
  if (!condition) std::abort();
}

std::uint64_t draw_size(FuzzedDataProvider& data) {
  return 1 + 16 * data.ConsumeIntegralInRange<std::uint64_t>(0, 31);
}

Plan draw_plan(FuzzedDataProvider& data) {
  Plan plan;
  Trace& trace = plan.trace;
  trace.origins.emplace_back();
  std::vector<std::uint32_t> live;
  for (int count = data.ConsumeIntegralInRange(0, 40); count > 0; --count) {
    const auto choice = data.ConsumeIntegral<std::uint8_t>();
    if (choice % 8 == 7) {
      trace.events.push_back({Event::Kind::node, choice / 64U});
    } else if (choice % 2 == 0 || live.empty()) {
      trace.events.push_back({Event::Kind::allocate, live.emplace_back(trace.allocations.size())});
      trace.allocations.push_back({draw_size(data), 0});
    } else {
      std::swap(live[choice / 8 % live.size()], live.back());
      trace.events.push_back({Event::Kind::free, live.back()});
      live.pop_back();
      plan.offsets.push_back(32 * data.ConsumeIntegral<std::uint8_t>());
    }
  }
  return plan;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  FuzzedDataProvider data(bytes, size);
  const detail::Schedule schedule(draw_plan(data));
  detail::Tally tally;
  detail::Replay replay(schedule, tally);
  std::vector<detail::Range> live;
  while (data.remaining_bytes() > 0) {
    const std::uint64_t top = replay.top();
    const auto choice = data.ConsumeIntegral<std::uint8_t>();
    if (choice % 8 == 7) {
      replay.enter_node(choice / 64);
    } else if (choice % 2 == 0 || live.empty()) {
      const std::uint64_t length = draw_size(data);
      const std::uint64_t offset = replay.allocate(length);
      if (!detail::Replay::is_offset(offset)) continue;
      require(offset % slot_alignment == 0);
      for (const auto other : live) require(offset >= other.end || offset + length <= other.begin);
      live.push_back({offset, offset + length});
    } else {
      std::swap(live[choice / 8 % live.size()], live.back());
      const auto [begin, end] = live.back();
      const auto freed = choice % 8 == 5 ? replay.free_remote(begin) : replay.free(begin);
      require(freed.begin == begin && freed.end >= end);
      live.pop_back();
    }
    require(replay.check_invariants() && replay.top() <= top);
    for (const auto slice : live) require(slice.end <= replay.top());
  }
  const auto& escaped = replay.finish();
  require(std::distance(escaped.begin(), escaped.end()) == std::ssize(live));
  return 0;
} catch (const memplan::Error&) {
  return 0;  // The verifier refused the plan.
}
