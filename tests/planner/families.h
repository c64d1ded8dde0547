#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <vector>

#include "memplan/planner.h"

// Seeded families of problems, for the planner's tests and its benchmark.

namespace memplan::test {

/// From 1 to `most`, with each factor of two as likely as any other.
inline std::uint64_t log_uniform(std::mt19937_64& random, double most) {
  return static_cast<std::uint64_t>(std::pow(most, static_cast<double>(random() >> 11) * 0x1p-53));
}

/// As compilers make them: sizes from bytes to 256 MB, and most lifetimes tiny, while one buffer in
/// `one_long_in` spans much of the run.
inline std::vector<Buffer> compiled_program(int count, int one_long_in, unsigned seed) {
  std::mt19937_64 random(seed);
  std::vector<Buffer> buffers(count);
  for (int time = 0; Buffer& buffer : buffers) {
    const bool is_long = random() % one_long_in == 0;
    const auto length = is_long ? 1 + random() % (count - time) : log_uniform(random, 32);
    buffer = {time, time + static_cast<std::int64_t>(length), log_uniform(random, 256 << 20)};
    ++time;
  }
  return buffers;
}

/// The same kind, cut from a plan whose peak is its bound. It has layers that are all full at a few
/// times. Between two of those, a layer may go on, be split in two, or hold short-lived buffers.
inline std::vector<Buffer> program_with_known_optimum(int count, int one_long_in, unsigned seed) {
  constexpr std::int64_t full_times = 3;
  std::mt19937_64 random(seed);
  const std::int64_t stretch = count;  // Each full time lies at a multiple of it.
  const auto up_to = [&](std::int64_t most) { return static_cast<std::int64_t>(random() % most); };
  std::vector<Buffer> buffers;
  while (std::ssize(buffers) < count) {
    const std::uint64_t height = log_uniform(random, 256 << 20);
    for (std::int64_t first = 1, free_from = 0; first <= full_times;) {
      const std::int64_t last = first + up_to(full_times - first + 1);
      const std::int64_t lower = first * stretch - up_to(stretch / 2);
      const std::int64_t upper = last * stretch + 1 + up_to(stretch / 2);
      const std::int64_t room = (lower - free_from) / one_long_in;
      for (int i = 1; i < one_long_in && room > 0; ++i) {
        const auto length = std::min<std::int64_t>(log_uniform(random, 32), room);
        const std::int64_t start = free_from + i * room + up_to(room - length + 1);
        buffers.push_back({start, start + length, height - random() % (height / 2 + 1)});
      }
      const std::uint64_t part = random() % 4 == 0 ? random() % height : 0;
      buffers.push_back({lower, upper, height - part});
      if (part > 0)
        buffers.push_back({first * stretch - up_to(first * stretch - lower + 1), upper, part});
      first = last + 1;
      free_from = upper;
    }
  }
  std::shuffle(buffers.begin(), buffers.end(), random);
  return buffers;
}

/// Of 1000 buffers, 950 live for up to 16 allocations, 49 for up to 1000, and one for up to
/// 100,000.
inline Trace long_trace(std::uint32_t count, unsigned seed) {
  std::mt19937 random(seed);
  Trace trace{.origins = {{}}};
  std::multimap<std::uint64_t, std::uint32_t> frees;
  for (std::uint32_t id = 0; id < count || !frees.empty(); ++id) {
    for (; !frees.empty() && frees.begin()->first <= id; frees.erase(frees.begin())) {
      trace.events.push_back({Event::Kind::free, frees.begin()->second});
    }
    if (id >= count) continue;
    const auto kind = random() % 1000;
    frees.emplace(id + 1 + random() % (kind < 950 ? 16 : kind < 999 ? 1000 : 100'000), id);
    const std::uint64_t scale = 64 << random() % 15;
    trace.allocations.push_back({scale + random() % scale});
    trace.events.push_back({Event::Kind::allocate, id});
  }
  return trace;
}

/// Small buffers that are each freed at any later time.
inline std::vector<Buffer> random_lifetimes(int count, unsigned seed) {
  std::mt19937_64 random(seed);
  std::vector<Buffer> buffers(count);
  for (int time = 0; Buffer& buffer : buffers) {
    buffer = {time, time + 1 + static_cast<std::int64_t>(random() % (count - time)),
              slot_alignment * (1 + random() % 16), slot_alignment};
    ++time;
  }
  return buffers;
}

}  // namespace memplan::test
