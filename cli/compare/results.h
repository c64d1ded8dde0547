#pragma once

#include "compare/measure.h"

namespace memplan::cli {

/// The document that --json writes. The table and the page show nothing that is not in it.
nlohmann::json results_of(const Job& job, const std::vector<Measured>& arms, bool shapes_vary);

}  // namespace memplan::cli
