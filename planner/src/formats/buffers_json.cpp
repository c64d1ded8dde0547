#include "formats/buffers_json.h"

#include "formats/json_envelope.h"
#include "formats/text.h"
#include "memplan/verify.h"

namespace memplan {
namespace {

Checksum verify_and_sum(const BufferSet& set) {
  verify_offsets(set.buffers, set.offsets.value(),
                 [&](std::size_t i) { return "buffer " + excerpt(set.ids[i]); });
  Checksum sum;
  for (std::size_t i = 0; i < set.buffers.size(); ++i) {
    const Buffer& buffer = set.buffers[i];
    sum.add(set.ids[i], buffer.lower, buffer.upper, buffer.size, buffer.alignment,
            (*set.offsets)[i], buffer.gaps.size());
    for (const Gap& gap : buffer.gaps) sum.add(gap.lower, gap.upper, gap.keep_begin, gap.keep_end);
  }
  return sum;
}

}  // namespace

std::string write_buffers_json(const BufferSet& set) {
  const Checksum sum = verify_and_sum(set);
  std::string out = open_envelope(buffers_format) + "\"buffers\":[";
  for (std::size_t i = 0; i < set.buffers.size(); ++i) {
    const Buffer& buffer = set.buffers[i];
    append(out, i > 0 ? ",\n[" : "\n[", json_string(set.ids[i]), ",", buffer.lower, ",",
           buffer.upper, ",", buffer.size, ",", buffer.alignment, ",", (*set.offsets)[i], ",[");
    for (const Gap& gap : buffer.gaps) {
      append(out, &gap == buffer.gaps.data() ? "[" : ",[", gap.lower, ",", gap.upper, ",",
             gap.keep_begin, ",", gap.keep_end, "]");
    }
    out += "]]";
  }
  return close_envelope(std::move(out) + "]" + sum.member());
}

BufferSet read_buffers_json(JsonValue root) {
  root.allow_only({"format", "version", "buffers", "checksum"});
  BufferSet set{.offsets = Offsets()};
  for (const JsonValue row : root["buffers"]) {
    const auto [id, lower, upper, size, alignment, offset, gaps] = row.elements<7>();
    Buffer buffer{lower.integer(), upper.integer(), size.natural(), alignment.natural(),
                  offset.natural()};
    for (const JsonValue gap : gaps) {
      const auto [from, to, keep_begin, keep_end] = gap.elements<4>();
      buffer.gaps.push_back(
          {from.integer(), to.integer(), keep_begin.natural(), keep_end.natural()});
    }
    set.ids.emplace_back(id.string());
    set.offsets->push_back(*buffer.pinned_offset);
    set.buffers.push_back(std::move(buffer));
  }
  verify_and_sum(set).check(root);
  return set;
}

}  // namespace memplan
