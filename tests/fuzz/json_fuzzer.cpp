// A JSON file is refused with an Error, or else it can be written and read back the same.

#include <cstdlib>

#include "formats/buffers_json.h"
#include "formats/json_envelope.h"
#include "formats/trace_json.h"
#include "memplan/planner.h"

namespace {

using namespace memplan;

std::string rewrite(std::string_view text) {
  const nlohmann::json document = parse_json(text);
  const JsonValue root(document);
  if (format_of(root) == buffers_format) return write_buffers_json(read_buffers_json(root));
  const TraceOrPlans content = read_trace_or_plans_json(root);
  if (const Trace* trace = std::get_if<Trace>(&content)) return write_trace_json(*trace);
  return write_plans_json(std::get<std::vector<Plan>>(content));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string text;
  try {
    text = rewrite({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  if (rewrite(text) != text) std::abort();
  return 0;
}
