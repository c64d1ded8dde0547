#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "memplan/buffer.h"

namespace memplan::cli {

/// The bytes that are live from each time at which that changes.
inline std::map<std::int64_t, std::uint64_t> live_bytes(const std::vector<Buffer>& buffers) {
  std::map<std::int64_t, std::uint64_t> curve;  // Changes at first, modulo 2^64.
  for (const Buffer& buffer : buffers) {
    curve[buffer.lower] += buffer.size;
    curve[buffer.upper] -= buffer.size;
    for (const Gap& gap : buffer.gaps) {
      const std::uint64_t idle = buffer.size - (gap.keep_end - gap.keep_begin);
      curve[gap.lower] -= idle;
      curve[gap.upper] += idle;
    }
  }
  std::uint64_t live = 0;
  for (auto& [time, bytes] : curve) bytes = live += bytes;
  return curve;
}

}  // namespace memplan::cli
