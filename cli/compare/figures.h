#pragma once

#include "compare/measured.h"

namespace memplan::cli {

/// One arm's own figures, as members of its results.
nlohmann::json figures_of(const Measured& arm, const Subject& subject);

/// For each measure that both have, the ratio of `arm` to `base` with its interval.
nlohmann::json ratios_of(const Measured& arm, const Measured& base, const Subject& subject);

}  // namespace memplan::cli
