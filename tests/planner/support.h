#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "memplan/planner.h"

namespace memplan::test {

inline auto refuses(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

inline std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(MEMPLAN_FIXTURES) / name;
}

struct ScratchFile {
  explicit ScratchFile(const std::string& name)
      : path(testing::TempDir() + std::to_string(getpid()) + "-" + name) {}
  ~ScratchFile() { unlink(path.c_str()); }

  std::filesystem::path path;
};

struct Recipe {
  int buffers = 0;
  int times = 0;
  int max_size = 0;
  int max_lifetime = times;
  bool alignment = false;
  bool pins = false;
  bool gaps = false;
};

/// Valid buffers, among them some with no size or no lifetime.
inline std::vector<Buffer> random_buffers(const Recipe& recipe, unsigned seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](std::uint64_t most) { return random() % (most + 1); };
  std::vector<Buffer> buffers(recipe.buffers);
  for (Buffer& buffer : buffers) {
    buffer.lower = static_cast<std::int64_t>(up_to(recipe.times)) - 2;
    buffer.upper = buffer.lower + (up_to(30) == 0 ? 0 : 1 + up_to(recipe.max_lifetime - 1));
    buffer.size = up_to(30) == 0 ? 0 : 1 + up_to(recipe.max_size - 1);
    if (recipe.alignment) buffer.alignment = 1 + up_to(3);
    for (std::int64_t time = buffer.lower; recipe.gaps && time < buffer.upper && up_to(1) == 0;) {
      Gap gap{.lower = time + static_cast<std::int64_t>(up_to(buffer.upper - time - 1))};
      time = gap.upper = gap.lower + 1 + up_to(buffer.upper - gap.lower - 1);
      gap.keep_end = up_to(buffer.size);
      gap.keep_begin = up_to(gap.keep_end);
      buffer.gaps.push_back(gap);
    }
    if (!recipe.pins || up_to(5) != 0) continue;
    buffer.pinned_offset = up_to(2 * recipe.max_size) / buffer.alignment * buffer.alignment;
    try {
      validate_buffers(buffers);
    } catch (const Error&) {
      buffer.pinned_offset.reset();
    }
  }
  return buffers;
}

/// The definition of an overlap, time by time, as a check on the verifier and the search.
inline bool collide(const Buffer& a, std::uint64_t at_a, const Buffer& b, std::uint64_t at_b) {
  const auto held = [](const Buffer& buffer, std::uint64_t offset, std::int64_t time) {
    for (const Gap& gap : buffer.gaps) {
      if (gap.lower > time || time >= gap.upper) continue;
      return std::pair(offset + gap.keep_begin, offset + gap.keep_end);
    }
    return std::pair(offset, offset + buffer.size);
  };
  for (auto time = std::max(a.lower, b.lower); time < std::min(a.upper, b.upper); ++time) {
    const auto x = held(a, at_a, time), y = held(b, at_b, time);
    if (std::max(x.first, y.first) < std::min(x.second, y.second)) return true;
  }
  return false;
}

}  // namespace memplan::test
