#pragma once

#include "compare/measured.h"

namespace memplan::cli {

/// The document that --json writes. The table and the page show nothing that is not in it.
nlohmann::json results_of(const Subject& subject, const std::vector<Measured>& arms);

}  // namespace memplan::cli
