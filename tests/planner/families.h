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
  for (int time = 0; Buffer & buffer : buffers) {
    const bool is_long = random() % one_long_in == 0;
    const auto length = is_long ? 1 + random() % (count - time) : log_uniform(random, 32);
    buffer = {time, time + static_cast<std::int64_t>(length), log_uniform(random, 256 << 20)};
    ++time;
  }
  return buffers;
}

/// The same kind, cut from a plan whose peak is its bound. Long lifetimes lie in layers that are all
/// full at one time, and the rest fill the layers' other times loosely.
inline std::vector<Buffer> program_with_known_optimum(int count, int one_long_in, unsigned seed) {
  std::mt19937_64 random(seed);
  const std::int64_t full_time = count / 2;
  std::vector<Buffer> buffers;
  while (std::ssize(buffers) < count) {
    const std::uint64_t height = log_uniform(random, 256 << 20);
    const auto lower = static_cast<std::int64_t>(full_time - random() % full_time);
    const auto upper = static_cast<std::int64_t>(full_time + 1 + random() % full_time);
    buffers.push_back({lower, upper, height});
    std::map<std::int64_t, std::uint64_t> starts;  // With lengths.
    for (int i = 1; i < one_long_in; ++i) {
      const auto start = static_cast<std::int64_t>(random() % (count + 1 - (upper - lower)));
      starts[start < lower ? start : start + upper - lower] =
          random() % 8 == 0 ? 1 + random() % full_time : log_uniform(random, 32);
    }
    starts[lower];
    for (auto start = starts.begin(); start != starts.end(); ++start) {
      if (start->first == lower) continue;
      const std::int64_t room = std::next(start) != starts.end() ? std::next(start)->first : count + 1;
      buffers.push_back({start->first, std::min<std::int64_t>(start->first + start->second, room),
                         height - random() % (height / 2 + 1)});
    }
  }
  std::shuffle(buffers.begin(), buffers.end(), random);
  return buffers;
}

/// Of 1000 buffers, 950 live for up to 16 allocations, 49 for up to 1000, and one for up to 100,000.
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
  for (int time = 0; Buffer & buffer : buffers) {
    buffer = {time, time + 1 + static_cast<std::int64_t>(random() % (count - time)),
              slot_alignment * (1 + random() % 16), slot_alignment};
    ++time;
  }
  return buffers;
}

}  // namespace memplan::test
