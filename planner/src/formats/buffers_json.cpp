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
  const auto row_at = [&](std::size_t i) -> nlohmann::json {
    const Buffer& buffer = set.buffers[i];
    nlohmann::json gaps = nlohmann::json::array();
    for (const Gap& gap : buffer.gaps)
      gaps.push_back({gap.lower, gap.upper, gap.keep_begin, gap.keep_end});
    return {set.ids[i],       buffer.lower,      buffer.upper, buffer.size,
            buffer.alignment, (*set.offsets)[i], gaps};
  };
  return in_envelope(buffers_format,
                     {{"buffers", json_list(set.buffers.size(), row_at)}, sum.member()});
}

BufferSet read_buffers_json(JsonValue root) {
  root.allow_only({"format", "version", "buffers", "checksum"});
  BufferSet set{.offsets = Offsets()};
  for (const JsonValue row : root["buffers"].items()) {
    const std::vector<JsonValue> cells = row.items(7);
    Buffer buffer{cells[1].integer(), cells[2].integer(), cells[3].natural(), cells[4].natural(),
                  cells[5].natural()};
    for (const JsonValue gap : cells[6].items()) {
      const std::vector<JsonValue> ends = gap.items(4);
      buffer.gaps.push_back(
          {ends[0].integer(), ends[1].integer(), ends[2].natural(), ends[3].natural()});
    }
    set.ids.push_back(cells[0].string());
    set.offsets->push_back(*buffer.pinned_offset);
    set.buffers.push_back(std::move(buffer));
  }
  verify_and_sum(set).check(root);
  return set;
}

}  // namespace memplan
