#include "memplan/files.h"

#include "formats/text.h"
#include "formats/trace_json.h"
#include "size_limits.h"
#include "whole_file.h"

namespace memplan {
namespace {

TraceOrPlans parse(std::string_view text) {
  const nlohmann::json document = parse_json(text);
  return read_trace_or_plans_json(JsonValue(document));
}

Trace parse_trace(std::string_view text) {
  TraceOrPlans content = parse(text);
  if (Trace* trace = std::get_if<Trace>(&content)) return std::move(*trace);
  throw Error("this is a plan, not a trace");
}

auto load(const std::filesystem::path& path, auto parse_text) {
  const std::string text = read_whole_file(path, max_json_bytes);
  return naming_file(path, [&] { return parse_text(text); });
}

// The command and other programs would read a file of such a name as CSV.
void save_json(const std::filesystem::path& path, std::string_view text) {
  if (is_csv_path(path)) {
    throw Error("cannot write " + path.string() +
                ": this saves JSON, so the name must not end in .csv. `memplan plan` converts it");
  }
  write_whole_file(path, text);
}

}  // namespace

void save_trace(const Trace& trace, const std::filesystem::path& path) {
  save_json(path, write_trace_json(trace));
}

Trace load_trace(const std::filesystem::path& path) {
  return load(path, parse_trace);
}

void save_plans(const std::vector<Plan>& plans, const std::filesystem::path& path) {
  save_json(path, format_plans(plans));
}

std::vector<Plan> load_plans(const std::filesystem::path& path) {
  return load(path, parse_plans);
}

TraceOrPlans load_trace_or_plans(const std::filesystem::path& path) {
  return load(path, parse);
}

std::string format_plans(const std::vector<Plan>& plans) {
  return write_plans_json(plans);
}

std::vector<Plan> parse_plans(std::string_view text) {
  return parse_plan_file(text).plans;
}

void save_plan_file(const PlanFile& content, const std::filesystem::path& path) {
  save_json(path, format_plan_file(content));
}

PlanFile load_plan_file(const std::filesystem::path& path) {
  return load(path, parse_plan_file);
}

std::string format_plan_file(const PlanFile& content) {
  return write_plans_json(content.plans, content.requests);
}

PlanFile parse_plan_file(std::string_view text) {
  const nlohmann::json document = parse_json(text);
  return read_plan_file_json(JsonValue(document));
}

}  // namespace memplan
