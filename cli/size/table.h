#pragma once

#include <nlohmann/json_fwd.hpp>
#include <ostream>

namespace memplan::cli {

void print_capacity(const nlohmann::json& capacity, std::ostream& out);

}  // namespace memplan::cli
