#include "buffer_set.h"

#include <algorithm>
#include <iostream>

#include "formats/buffers_json.h"
#include "formats/csv.h"
#include "formats/json_envelope.h"
#include "formats/text.h"
#include "formats/trace_json.h"
#include "size_limits.h"
#include "whole_file.h"

namespace memplan {
namespace {

std::vector<BufferSet> only(BufferSet set) {
  std::vector<BufferSet> sets;
  sets.push_back(std::move(set));
  return sets;
}

std::vector<BufferSet> read_json(std::string_view text) {
  const nlohmann::json document = parse_json(text);
  const JsonValue root(document);
  if (format_of(root) == buffers_format) return only(read_buffers_json(root));
  TraceOrPlans content = read_trace_or_plans_json(root);
  if (Trace* trace = std::get_if<Trace>(&content)) return only(buffer_set_of(std::move(*trace)));
  std::vector<BufferSet> sets;
  for (Plan& plan : std::get<std::vector<Plan>>(content)) {
    sets.push_back(buffer_set_of(std::move(plan.trace)));
    sets.back().offsets = std::move(plan.offsets);
  }
  return sets;
}

}  // namespace

BufferSet buffer_set_of(Trace trace) {
  BufferSet set{.buffers = buffers_of(trace)};
  set.ids.reserve(set.buffers.size());
  for (const Buffer& buffer : set.buffers) {
    const std::uint32_t allocation = trace.events[buffer.lower].id;
    set.ids.push_back(std::to_string(allocation));
    set.origins.push_back(trace.allocations[allocation].origin);
  }
  set.trace = std::move(trace);
  return set;
}

std::vector<BufferSet> load_buffer_sets(const std::filesystem::path& path) {
  const std::string text =
      read_whole_file(path, is_csv_path(path) ? max_csv_bytes : max_json_bytes);
  std::vector<BufferSet> sets =
      naming_file(path, [&] { return is_csv_path(path) ? only(read_csv(text)) : read_json(text); });
  for (const BufferSet& set : sets) {
    if (!set.warning.empty())
      std::cerr << "memplan: " << path.string() << ": " << set.warning << '\n';
  }
  return sets;
}

std::string why_no_plan(const BufferSet& set) {
  if (set.trace) return "this is a trace, not a plan";
  if (std::ranges::count(set.columns, "offset") == 0) return "there is no offset column";
  const auto unplaced = std::ranges::find_if(set.buffers, [](auto& b) { return !b.pinned_offset; });
  return "id " + excerpt(set.ids[unplaced - set.buffers.begin()]) + " has no offset";
}

void check_can_save(const std::vector<BufferSet>& sets, const std::filesystem::path& path) {
  check_writable(path);
  if (is_csv_path(path) && sets.size() != 1) {
    throw Error("a CSV file holds one plan, and there are " + std::to_string(sets.size()) +
                "; write JSON instead");
  }
}

void save_planned_sets(std::vector<BufferSet> sets, const std::filesystem::path& path,
                       std::vector<RequestRecord> requests) {
  check_can_save(sets, path);
  if (is_csv_path(path)) return write_whole_file(path, write_csv(sets.front()));
  if (sets.size() == 1 && !sets.front().trace) {
    return write_whole_file(path, write_buffers_json(sets.front()));
  }
  std::vector<Plan> plans;
  for (BufferSet& set : std::vector(std::move(sets))) {
    plans.push_back({std::move(set.trace.value()), std::move(set.offsets.value())});
  }
  save_plan_file({std::move(plans), std::move(requests)}, path);
}

void save_trace_or_csv(const Trace& trace, const std::filesystem::path& path) {
  if (!is_csv_path(path)) return save_trace(trace, path);
  write_whole_file(path, write_csv(buffer_set_of(trace)));
}

}  // namespace memplan
