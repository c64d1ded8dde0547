#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>
#include <string>

namespace memplan::cli {

/// An object with "ratio", "low" and "high", as in "0.90 (0.85-0.95)".
std::string with_interval(const nlohmann::json& ratio);

void print_comparison(const nlohmann::json& results, std::ostream& out);

}  // namespace memplan::cli
