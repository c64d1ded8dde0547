#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "size/survey.h"

namespace memplan::cli {

/// The document that docs/sizing.md describes: what fits in `memory_bytes`, if that is given, and
/// what a service of `workers` processes needs, unless that is 0.
nlohmann::json capacity_of(Survey& survey, std::optional<std::uint64_t> memory_bytes, int workers);

}  // namespace memplan::cli
