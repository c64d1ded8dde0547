#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "memplan/export.h"
#include "memplan/plan.h"
#include "memplan/request_record.h"
#include "memplan/trace.h"

// Traces and plans as versioned JSON. Readers throw Error, and verify all that they return.
// Writers leave the file whole or untouched, and refuse a read-only file or a name in ".csv".

namespace memplan {

MEMPLAN_API void save_trace(const Trace& trace, const std::filesystem::path& path);
MEMPLAN_API Trace load_trace(const std::filesystem::path& path);

MEMPLAN_API void save_plans(const std::vector<Plan>& plans, const std::filesystem::path& path);
MEMPLAN_API std::vector<Plan> load_plans(const std::filesystem::path& path);

/// All that a plan file holds.
struct PlanFile {
  std::vector<Plan> plans;
  std::vector<RequestRecord> requests;
};
MEMPLAN_API void save_plan_file(const PlanFile& content, const std::filesystem::path& path);
MEMPLAN_API PlanFile load_plan_file(const std::filesystem::path& path);
MEMPLAN_API std::string format_plan_file(const PlanFile& content);
MEMPLAN_API PlanFile parse_plan_file(std::string_view text);

using TraceOrPlans = std::variant<Trace, std::vector<Plan>>;
MEMPLAN_API TraceOrPlans load_trace_or_plans(const std::filesystem::path& path);

/// The text of a plan file, for those who store it elsewhere.
MEMPLAN_API std::string format_plans(const std::vector<Plan>& plans);
MEMPLAN_API std::vector<Plan> parse_plans(std::string_view text);

}  // namespace memplan
