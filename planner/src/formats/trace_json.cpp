#include "formats/trace_json.h"

#include <climits>

#include "formats/json_envelope.h"
#include "formats/text.h"
#include "size_limits.h"

namespace memplan {
namespace {

constexpr std::string_view trace_format = "memplan-trace";
constexpr std::string_view plans_format = "memplan-plans";

void append_trace_members(std::string& out, const Trace& trace) {
  const InputShape& shape = trace.shape;
  if (trace.environment.threads < 0) throw Error("the trace's thread count is negative");
  append(out, "\"environment\":{\"libtorch\":", json_string(trace.environment.libtorch),
         ",\"threads\":", trace.environment.threads,
         "},\n\"shape\":{\"structure\":", json_hash(shape.structure),
         ",\"unit_dims\":", json_hash(shape.unit_dims), ",\"sizes\":", json_hash(shape.sizes),
         ",\"elements\":", shape.elements, "},\n\"origins\":[");
  std::string_view separator = "\n";
  for (const Origin& origin : trace.origins) {
    append(out, separator, "[", json_string(origin.op), ",", json_string(origin.module), "]");
    separator = ",\n";
  }
  out += "],\n\"events\":[";
  separator = "\n";
  for (const Event& event : trace.events) {
    if (event.kind == Event::Kind::allocate) {
      const Allocation& allocation = trace.allocations[event.id];
      append(out, separator, "[\"a\",", allocation.size, ",", allocation.origin, "]");
    } else {
      append(out, separator, event.kind == Event::Kind::free ? "[\"f\"," : "[\"n\",", event.id,
             "]");
    }
    separator = ",\n";
  }
  out += "]";
}

std::uint32_t read_index(JsonValue value) {
  return static_cast<std::uint32_t>(value.natural(UINT32_MAX));
}

void read_event(JsonValue event, Trace& trace) {
  using enum Event::Kind;
  const std::string_view tag = event.begin() != event.end() ? event.begin().string() : "";
  if (tag == "a") {
    const auto [_, size, origin] = event.elements<3>();
    trace.events.push_back({allocate, static_cast<std::uint32_t>(trace.allocations.size())});
    trace.allocations.push_back({size.natural(max_arena_bytes), read_index(origin)});
  } else if (tag == "f" || tag == "n") {
    trace.events.push_back({tag == "f" ? free : node, read_index(event.elements<2>()[1])});
  } else {
    event.refuse(R"(must start with "a", "f" or "n")");
  }
}

Trace read_trace_members(JsonValue object) {
  Trace trace;
  const JsonValue environment = object["environment"];
  environment.allow_only({"libtorch", "threads"});
  trace.environment.libtorch = environment["libtorch"].string();
  trace.environment.threads = static_cast<int>(environment["threads"].natural(INT_MAX));
  const JsonValue shape = object["shape"];
  shape.allow_only({"structure", "unit_dims", "sizes", "elements"});
  trace.shape = {shape["structure"].hash(), shape["unit_dims"].hash(), shape["sizes"].hash(),
                 shape["elements"].natural()};
  trace.origins.reserve(object["origins"].size());
  for (const JsonValue origin : object["origins"]) {
    const auto [op, module] = origin.elements<2>();
    trace.origins.push_back({std::string(op.string()), std::string(module.string())});
  }
  for (const JsonValue event : object["events"]) read_event(event, trace);
  return trace;
}

// Verifies the plans first, so that an overlap is reported as one and not as a wrong checksum.
Checksum verify_and_sum(const std::vector<Plan>& plans) {
  Checksum sum;
  std::size_t items = 0;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const auto& [trace, offsets] = plans[i];
    // This keeps the writer within the reader's limit on values.
    items += trace.events.size() + trace.origins.size();
    if (items > max_events_in_file) {
      throw Error("the plans have more than the limit of " + std::to_string(max_events_in_file) +
                  " events and origins");
    }
    try {
      verify_plan(plans[i]);
    } catch (const Error& error) {
      throw Error("plan " + std::to_string(i) + ": " + error.what());
    }
    sum.add(trace.environment.libtorch, trace.environment.threads, trace.shape.structure,
            trace.shape.unit_dims, trace.shape.sizes, trace.shape.elements, trace.origins.size());
    for (const Origin& origin : trace.origins) sum.add(origin.op, origin.module);
    sum.add(trace.events.size());
    for (const Event& event : trace.events) sum.add(static_cast<int>(event.kind), event.id);
    for (const auto& [size, origin] : trace.allocations) sum.add(size, origin);
    for (const std::uint64_t offset : offsets) sum.add(offset);
  }
  return sum;
}

std::vector<Plan> read_plans(JsonValue root) {
  root.allow_only({"format", "version", "plans", "checksum"});
  std::vector<Plan> plans;
  for (const JsonValue entry : root["plans"]) {
    entry.allow_only({"trace", "offsets"});
    entry["trace"].allow_only({"environment", "shape", "origins", "events"});
    Plan& plan = plans.emplace_back();
    plan.trace = read_trace_members(entry["trace"]);
    for (const JsonValue offset : entry["offsets"]) {
      plan.offsets.push_back(offset.natural(max_arena_bytes));
    }
  }
  verify_and_sum(plans).check(root);
  return plans;
}

}  // namespace

std::string write_trace_json(const Trace& trace) {
  validate_trace(trace);
  std::string out = open_envelope(trace_format);
  append_trace_members(out, trace);
  return close_envelope(std::move(out));
}

std::string write_plans_json(const std::vector<Plan>& plans) {
  const Checksum sum = verify_and_sum(plans);
  std::string out = open_envelope(plans_format) + "\"plans\":[";
  for (const Plan& plan : plans) {
    out += &plan == plans.data() ? "{\"trace\":{\n" : ",\n{\"trace\":{\n";
    append_trace_members(out, plan.trace);
    out += "},\n\"offsets\":[";
    for (std::size_t i = 0; i < plan.offsets.size(); ++i) {
      append(out, i > 0 ? "," : "", plan.offsets[i]);
    }
    out += "]}";
  }
  return close_envelope(std::move(out) + "]" + sum.member());
}

TraceOrPlans read_trace_or_plans_json(JsonValue root) {
  const std::string_view format = format_of(root);
  if (format == plans_format) return read_plans(root);
  if (format != trace_format) {
    throw Error("the format is " + excerpt(format) + ", not 'memplan-trace' or 'memplan-plans'");
  }
  root.allow_only({"format", "version", "environment", "shape", "origins", "events"});
  Trace trace = read_trace_members(root);
  validate_trace(trace);
  return trace;
}

}  // namespace memplan
