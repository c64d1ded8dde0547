#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>
#include <string>

namespace memplan::cli {

/// One judged requirement, as a line.
std::string describe_outcome(const nlohmann::json& requirement);

void print_comparison(const nlohmann::json& results, std::ostream& out);

}  // namespace memplan::cli
