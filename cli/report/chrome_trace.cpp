#include "report/chrome_trace.h"

#include "job.h"
#include "origins.h"
#include "report/live_bytes.h"

namespace memplan::cli {

std::string format_chrome_trace(const std::vector<BufferSet>& sets) {
  std::string events;  // As text, which is a tenth of the size of a tree.
  const auto add = [&](const nlohmann::json& event) {
    events += (events.empty() ? "" : ",") + to_line(event);
  };
  std::size_t span_id = 0;
  for (std::size_t process = 1; process <= sets.size(); ++process) {
    const BufferSet& set = sets[process - 1];
    const Origins names(set);
    for (std::size_t index = 0; index < set.buffers.size(); ++index) {
      const Buffer& buffer = set.buffers[index];
      const Origin& origin = names.distinct[names.by_buffer[index]];
      nlohmann::json span = {{"name", origin.op.empty() ? "buffer" : origin.op},
                             {"cat", "buffer"},
                             {"id", ++span_id},
                             {"pid", process},
                             {"tid", 1},
                             {"ph", "b"},
                             {"ts", buffer.lower}};
      span["args"] = {{"id", set.ids[index]}, {"bytes", buffer.size}, {"module", origin.module}};
      if (set.offsets) span["args"]["offset"] = (*set.offsets)[index];
      add(span);
      span.erase("args");
      span.update({{"ph", "e"}, {"ts", buffer.upper}});
      add(span);
    }
    for (const auto& [time, bytes] : live_bytes(set.buffers)) {
      add({{"name", "live"},
           {"ph", "C"},
           {"pid", process},
           {"ts", time},
           {"args", {{"bytes", bytes}}}});
    }
  }
  return "{\"traceEvents\":[\n" + events + "]}\n";
}

}  // namespace memplan::cli
