#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "buffer_set.h"

namespace memplan::cli {

/// One self-contained HTML page. A set without offsets is planned first. `requests` has the fields
/// of an Explanation. It and `comparison` may be null.
std::string render_page(const std::string& title, const std::vector<BufferSet>& sets,
                        const nlohmann::json& comparison, const nlohmann::json& requests);

}  // namespace memplan::cli
