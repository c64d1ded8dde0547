#include "formats/trace_json.h"

#include <climits>

#include "formats/json_envelope.h"
#include "formats/text.h"
#include "size_limits.h"

namespace memplan {
namespace {

constexpr std::string_view trace_format = "memplan-trace";
constexpr std::string_view plans_format = "memplan-plans";

void append_numbers(std::string& out, const auto& numbers) {
  out += "[";
  for (const auto& number : numbers) append(out, &number == numbers.data() ? "" : ",", number);
  out += "]";
}

void append_tensors(std::string& out, const std::vector<InputTensor>& tensors) {
  out += "[";
  for (const InputTensor& tensor : tensors) {
    append(out, &tensor == tensors.data() ? "[" : ",[", json_string(tensor.dtype), ",");
    append_numbers(out, tensor.dims);
    out += "]";
  }
  out += "]";
}

bool has_notes(const Trace& trace) {
  return trace.kernels != 0 || trace.kernel_cache != 0 || !trace.model.empty();
}

void append_trace_members(std::string& out, const Trace& trace) {
  const InputShape& shape = trace.shape;
  if (trace.worst_bytes > max_arena_bytes) throw Error("the trace's worst_bytes is past 2^44");
  if (trace.environment.threads < 0) throw Error("the trace's thread count is negative");
  append(out, "\"environment\":{\"libtorch\":", json_string(trace.environment.libtorch),
         ",\"threads\":", trace.environment.threads,
         "},\n\"shape\":{\"structure\":", json_hash(shape.structure),
         ",\"unit_dims\":", json_hash(shape.unit_dims), ",\"sizes\":", json_hash(shape.sizes),
         ",\"elements\":", shape.elements, ",\"tensors\":");
  append_tensors(out, shape.tensors);
  out += "}";
  if (has_notes(trace)) {
    append(out, ",\n\"notes\":{\"kernels\":", trace.kernels, ",\"kernel_cache\":", trace.kernel_cache,
           ",\"model\":", json_string(trace.model), "}");
  }
  append(out, ",\n\"worst_bytes\":", trace.worst_bytes, ",\n\"calls\":");
  append_numbers(out, trace.calls);
  out += ",\n\"origins\":[";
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

void read_members_of_version_2(JsonValue object, Trace& trace) {
  for (const JsonValue entry : object["shape"]["tensors"]) {
    const auto [dtype, dims] = entry.elements<2>();
    InputTensor& tensor = trace.shape.tensors.emplace_back();
    tensor.dtype = dtype.string();
    for (const JsonValue dim : dims) tensor.dims.push_back(dim.integer());
  }
  for (const JsonValue first : object["calls"]) trace.calls.push_back(read_index(first));
  trace.worst_bytes = object["worst_bytes"].natural(max_arena_bytes);
  if (!object.has("notes")) return;
  const JsonValue notes = object["notes"];
  notes.allow_only({"kernels", "kernel_cache", "model"});
  trace.kernels = notes["kernels"].natural();
  trace.kernel_cache = notes["kernel_cache"].natural();
  trace.model = notes["model"].string();
}

Trace read_trace_members(JsonValue object, std::uint64_t version) {
  Trace trace;
  const JsonValue environment = object["environment"];
  environment.allow_only({"libtorch", "threads"});
  trace.environment.libtorch = environment["libtorch"].string();
  trace.environment.threads = static_cast<int>(environment["threads"].natural(INT_MAX));
  const JsonValue shape = object["shape"];
  if (version == 1) shape.allow_only({"structure", "unit_dims", "sizes", "elements"});
  shape.allow_only({"structure", "unit_dims", "sizes", "elements", "tensors"});
  trace.shape = {shape["structure"].hash(), shape["unit_dims"].hash(), shape["sizes"].hash(),
                 shape["elements"].natural()};
  trace.origins.reserve(object["origins"].size());
  for (const JsonValue origin : object["origins"]) {
    const auto [op, module] = origin.elements<2>();
    trace.origins.push_back({std::string(op.string()), std::string(module.string())});
  }
  for (const JsonValue event : object["events"]) read_event(event, trace);
  if (version > 1) read_members_of_version_2(object, trace);
  return trace;
}

// Verifies the plans first, so that an overlap is reported as one and not as a wrong checksum.
Checksum verify_and_sum(const std::vector<Plan>& plans, std::uint64_t version) {
  Checksum sum;
  std::size_t items = 0;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const auto& [trace, offsets] = plans[i];
    // This keeps the writer within the reader's limit on values.
    items += trace.events.size() + trace.origins.size() + trace.shape.tensors.size();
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
    if (version == 1) continue;
    sum.add(trace.worst_bytes, trace.calls.size(), trace.shape.tensors.size());
    if (has_notes(trace)) sum.add(trace.kernels, trace.kernel_cache, trace.model);
    for (const std::uint32_t first : trace.calls) sum.add(first);
    for (const InputTensor& tensor : trace.shape.tensors) {
      sum.add(tensor.dtype, tensor.dims.size());
      for (const std::int64_t dim : tensor.dims) sum.add(dim);
    }
  }
  return sum;
}

std::vector<Plan> read_plans(JsonValue root) {
  root.allow_only({"format", "version", "plans", "checksum"});
  const std::uint64_t version = root["version"].natural();
  std::vector<Plan> plans;
  for (const JsonValue entry : root["plans"]) {
    entry.allow_only({"trace", "offsets"});
    if (version == 1) entry["trace"].allow_only({"environment", "shape", "origins", "events"});
    entry["trace"].allow_only(
        {"environment", "shape", "origins", "events", "calls", "worst_bytes", "notes"});
    Plan& plan = plans.emplace_back();
    plan.trace = read_trace_members(entry["trace"], version);
    for (const JsonValue offset : entry["offsets"]) {
      plan.offsets.push_back(offset.natural(max_arena_bytes));
    }
  }
  verify_and_sum(plans, version).check(root);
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
  const Checksum sum = verify_and_sum(plans, current_version_of(plans_format));
  std::string out = open_envelope(plans_format) + "\"plans\":[";
  for (const Plan& plan : plans) {
    out += &plan == plans.data() ? "{\"trace\":{\n" : ",\n{\"trace\":{\n";
    append_trace_members(out, plan.trace);
    out += "},\n\"offsets\":";
    append_numbers(out, plan.offsets);
    out += "}";
  }
  return close_envelope(std::move(out) + "]" + sum.member());
}

TraceOrPlans read_trace_or_plans_json(JsonValue root) {
  const std::string_view format = format_of(root);
  if (format == plans_format) return read_plans(root);
  if (format != trace_format) {
    throw Error("the format is " + excerpt(format) + ", not 'memplan-trace' or 'memplan-plans'");
  }
  const std::uint64_t version = root["version"].natural();
  if (version == 1)
    root.allow_only({"format", "version", "environment", "shape", "origins", "events"});
  root.allow_only(
      {"format", "version", "environment", "shape", "origins", "events", "calls", "worst_bytes", "notes"});
  Trace trace = read_trace_members(root, version);
  validate_trace(trace);
  return trace;
}

}  // namespace memplan
