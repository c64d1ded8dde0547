#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>

namespace memplan::cli {

void print_comparison(const nlohmann::json& results, std::ostream& out);

}  // namespace memplan::cli
