#include "formats/trace_json.h"

#include <climits>

#include "formats/json_envelope.h"
#include "formats/requests_json.h"
#include "formats/text.h"
#include "size_limits.h"

namespace memplan {
namespace {

using nlohmann::json;

constexpr std::string_view trace_format = "memplan-trace";
constexpr std::string_view plans_format = "memplan-plans";

bool has_notes(const Trace& trace) {
  return trace.kernels != 0 || trace.kernel_cache != 0 || !trace.model.empty();
}

json describe(const InputShape& shape) {
  json tensors = json::array();
  for (const InputTensor& tensor : shape.tensors) {
    tensors.push_back(json::array({checked_name(tensor.dtype), tensor.dims}));
  }
  return {{"structure", hash_digits(shape.structure)},
          {"unit_dims", hash_digits(shape.unit_dims)},
          {"sizes", hash_digits(shape.sizes)},
          {"elements", shape.elements},
          {"tensors", tensors}};
}

JsonMembers members_of(const Trace& trace) {
  if (trace.worst_bytes > max_arena_bytes) throw Error("the trace's worst_bytes is past 2^44");
  if (trace.environment.threads < 0) throw Error("the trace's thread count is negative");
  const auto origin_at = [&](std::size_t i) {
    return json::array({checked_name(trace.origins[i].op), checked_name(trace.origins[i].module)});
  };
  const auto event_at = [&](std::size_t i) {
    const auto [kind, id] = trace.events[i];
    json::array_t row;
    row.reserve(3);
    row.emplace_back(kind == Event::Kind::allocate ? "a" : kind == Event::Kind::free ? "f" : "n");
    if (kind == Event::Kind::allocate) row.emplace_back(trace.allocations[id].size);
    row.emplace_back(kind == Event::Kind::allocate ? trace.allocations[id].origin : id);
    return json(std::move(row));
  };
  JsonMembers members = {
      {"environment", json_text({{"libtorch", checked_name(trace.environment.libtorch)},
                                 {"threads", trace.environment.threads}})},
      {"shape", json_text(describe(trace.shape))},
      {"worst_bytes", json_text(trace.worst_bytes)},
      {"calls", json_text(trace.calls)},
      {"origins", json_list(trace.origins.size(), origin_at)}};
  if (has_notes(trace)) {
    members.emplace_back("notes", json_text({{"kernels", trace.kernels},
                                             {"kernel_cache", trace.kernel_cache},
                                             {"model", checked_name(trace.model)}}));
  }
  members.emplace_back("events", json_list(trace.events.size(), event_at));
  return members;
}

void read_members_of_version_2(JsonValue object, Trace& trace) {
  for (const JsonValue entry : object["shape"]["tensors"].items()) {
    const std::vector<JsonValue> parts = entry.items(2);
    InputTensor& tensor = trace.shape.tensors.emplace_back(InputTensor{parts[0].string()});
    for (const JsonValue dim : parts[1].items()) tensor.dims.push_back(dim.integer());
  }
  for (const JsonValue first : object["calls"].items())
    trace.calls.push_back(first.natural(UINT32_MAX));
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
  for (const JsonValue origin : object["origins"].items()) {
    const std::vector<JsonValue> names = origin.items(2);
    trace.origins.push_back({names[0].string(), names[1].string()});
  }
  object["events"].add_events_to(trace);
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

PlanFile read_plans(JsonValue root) {
  const std::uint64_t version = root["version"].natural();
  if (version < 3) root.allow_only({"format", "version", "plans", "checksum"});
  root.allow_only({"format", "version", "plans", "requests", "checksum"});
  std::vector<Plan> plans;
  for (const JsonValue entry : root["plans"].items()) {
    entry.allow_only({"trace", "offsets"});
    if (version == 1) entry["trace"].allow_only({"environment", "shape", "origins", "events"});
    entry["trace"].allow_only(
        {"environment", "shape", "origins", "events", "calls", "worst_bytes", "notes"});
    Plan& plan = plans.emplace_back();
    plan.trace = read_trace_members(entry["trace"], version);
    for (const JsonValue offset : entry["offsets"].items()) {
      plan.offsets.push_back(offset.natural(max_arena_bytes));
    }
  }
  PlanFile content{std::move(plans)};
  if (version >= 3) content.requests = read_requests(root["requests"]);
  Checksum sum = verify_and_sum(content.plans, version);
  add_requests_to(sum, content.requests);
  sum.check(root);
  return content;
}

}  // namespace

std::string write_trace_json(const Trace& trace) {
  validate_trace(trace);
  return in_envelope(trace_format, members_of(trace));
}

std::string write_plans_json(const std::vector<Plan>& plans,
                             const std::vector<RequestRecord>& requests) {
  // Version 3 only adds the requests, so a file without any stays as earlier releases can read it.
  const std::uint64_t version = requests.empty() ? 2 : 3;
  Checksum sum = verify_and_sum(plans, version);
  add_requests_to(sum, requests);
  std::string list;
  for (const Plan& plan : plans) {
    list += list.empty() ? "" : ",\n";
    list += json_object(
        {{"trace", json_object(members_of(plan.trace))}, {"offsets", json_text(plan.offsets)}});
  }
  JsonMembers members = {{"plans", "[" + std::move(list) + "]"}};
  if (!requests.empty()) members.emplace_back("requests", write_requests(requests));
  members.push_back(sum.member());
  return in_envelope(plans_format, std::move(members), version);
}

PlanFile read_plan_file_json(JsonValue root) {
  if (format_of(root) == plans_format) return read_plans(root);
  read_trace_or_plans_json(root);
  throw Error("this is a trace, not a plan; `memplan plan` makes a plan from it");
}

TraceOrPlans read_trace_or_plans_json(JsonValue root) {
  const std::string_view format = format_of(root);
  if (format == plans_format) return read_plans(root).plans;
  if (format != trace_format) {
    throw Error("the format is " + excerpt(format) + ", not 'memplan-trace' or 'memplan-plans'");
  }
  const std::uint64_t version = root["version"].natural();
  if (version == 1)
    root.allow_only({"format", "version", "environment", "shape", "origins", "events"});
  root.allow_only({"format", "version", "environment", "shape", "origins", "events", "calls",
                   "worst_bytes", "notes"});
  Trace trace = read_trace_members(root, version);
  validate_trace(trace);
  return trace;
}

}  // namespace memplan
