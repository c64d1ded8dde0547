// The verifier shares no code with the strategies, so that one mistake cannot fool both.

#include "memplan/verify.h"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <vector>

#include "memplan/error.h"
#include "size_limits.h"

namespace memplan {
namespace {

using std::to_string;

std::string name_of(const BufferNamer& namer, std::size_t index) {
  return namer ? namer(index) : "buffer " + to_string(index);
}

// Returns what is wrong with the buffer, or null.
const char* fault_of(const Buffer& buffer) {
  if (buffer.upper < buffer.lower) return "its lifetime ends before it starts";
  if (buffer.lower < -max_time || buffer.upper > max_time) return "its times must be within 2^62";
  if (buffer.alignment == 0) return "its alignment must be at least 1";
  if (buffer.pinned_offset && *buffer.pinned_offset % buffer.alignment != 0) {
    return "its offset is not a multiple of its alignment";
  }
  std::int64_t time = buffer.lower;
  for (const Gap& gap : buffer.gaps) {
    if (gap.upper < gap.lower) return "a gap ends before it starts";
    if (gap.lower < buffer.lower || gap.upper > buffer.upper)
      return "a gap is outside its lifetime";
    if (gap.lower < time) return "its gaps overlap or are out of order";
    if (gap.keep_end < gap.keep_begin || gap.keep_end > buffer.size) {
      return "a gap keeps bytes that the buffer does not have";
    }
    time = gap.upper;
  }
  return nullptr;
}

void check_each(std::span<const Buffer> buffers, const BufferNamer& namer) {
  std::uint64_t total = 0;
  std::uint64_t unpinned = 0;
  std::uint64_t pinned_top = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    if (const char* fault = fault_of(buffer)) throw Error(name_of(namer, i) + ": " + fault);
    const auto sum = [&](std::uint64_t a, std::uint64_t b) {
      if (a > max_total_bytes || b > max_total_bytes - a) {
        throw Error(name_of(namer, i) + ": sizes, alignments and offsets add up to more than " +
                    "the limit of 2^62 bytes");
      }
      return a + b;
    };
    const std::uint64_t padded = sum(buffer.size, buffer.alignment - 1);
    total = sum(total, padded);
    if (buffer.pinned_offset) {
      pinned_top = std::max(pinned_top, sum(*buffer.pinned_offset, buffer.size));
    } else {
      unpinned += padded;
    }
    sum(pinned_top, unpinned);
  }
}

// Finds two buffers that hold one byte at one time, by a sweep over time.
class OverlapCheck {
 public:
  void reserve(std::size_t buffers) { holds_.reserve(buffers); }

  void add(std::size_t index, const Buffer& buffer, std::uint64_t offset) {
    std::int64_t time = buffer.lower;
    for (const Gap& gap : buffer.gaps) {
      add({time, gap.lower, offset, offset + buffer.size, index});
      add({gap.lower, gap.upper, offset + gap.keep_begin, offset + gap.keep_end, index});
      time = gap.upper;
    }
    add({time, buffer.upper, offset, offset + buffer.size, index});
  }

  void run(const BufferNamer& namer) {
    if (!std::ranges::is_sorted(holds_, {}, &Hold::lower)) {
      std::ranges::stable_sort(holds_, {}, &Hold::lower);
    }
    // The last hold of each byte range, by its end. They are disjoint, and an expired one leaves
    // only when its bytes are taken again.
    std::pmr::unsynchronized_pool_resource nodes(std::pmr::new_delete_resource());
    std::pmr::map<std::uint64_t, Hold> latest(&nodes);
    for (const Hold& hold : holds_) {
      auto next = latest.upper_bound(hold.begin);
      for (; next != latest.end() && next->second.begin < hold.end; next = latest.erase(next)) {
        const Hold& other = next->second;
        if (other.upper <= hold.lower) continue;
        throw Error(name_of(namer, other.buffer) + " and " + name_of(namer, hold.buffer) +
                    " overlap: both hold bytes [" + to_string(std::max(hold.begin, other.begin)) +
                    ", " + to_string(std::min(hold.end, other.end)) + ") at time " +
                    to_string(hold.lower));
      }
      latest.emplace_hint(next, hold.end, hold);
    }
  }

 private:
  struct Hold {
    std::int64_t lower, upper;
    std::uint64_t begin, end;
    std::size_t buffer;
  };

  void add(const Hold& hold) {
    if (hold.lower < hold.upper && hold.begin < hold.end) holds_.push_back(hold);
  }

  std::vector<Hold> holds_;
};

}  // namespace

void validate_buffers(std::span<const Buffer> buffers, const BufferNamer& namer) {
  check_each(buffers, namer);
  OverlapCheck pins;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i].pinned_offset) pins.add(i, buffers[i], *buffers[i].pinned_offset);
  }
  pins.run(namer);
}

std::uint64_t verify_offsets(std::span<const Buffer> buffers,
                             std::span<const std::uint64_t> offsets, const BufferNamer& namer) {
  if (offsets.size() != buffers.size()) {
    throw Error("there are " + to_string(offsets.size()) + " offsets for " +
                to_string(buffers.size()) + " buffers");
  }
  check_each(buffers, namer);
  OverlapCheck check;
  check.reserve(buffers.size());
  std::uint64_t peak = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    const std::uint64_t offset = offsets[i];
    const auto refuse = [&](const std::string& fault) {
      throw Error(name_of(namer, i) + ": its offset " + to_string(offset) + " " + fault);
    };
    if (offset > max_total_bytes - buffer.size) refuse("ends past the limit of 2^62 bytes");
    if (offset % buffer.alignment != 0) refuse("is not aligned to " + to_string(buffer.alignment));
    if (buffer.pinned_offset.value_or(offset) != offset) {
      refuse("is not its pin, " + to_string(*buffer.pinned_offset));
    }
    check.add(i, buffer, offset);
    peak = std::max(peak, offset + buffer.size);
  }
  check.run(namer);
  return peak;
}

}  // namespace memplan
