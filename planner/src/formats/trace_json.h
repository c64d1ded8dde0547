#pragma once

#include <string>
#include <vector>

#include "formats/json_document.h"
#include "memplan/files.h"

// Traces and plans as JSON. Both directions validate traces and verify plans.

namespace memplan {

std::string write_trace_json(const Trace& trace);
std::string write_plans_json(const std::vector<Plan>& plans,
                             const std::vector<RequestRecord>& requests = {});
PlanFile read_plan_file_json(JsonValue root);
TraceOrPlans read_trace_or_plans_json(JsonValue root);

}  // namespace memplan
