#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "size/survey.h"

namespace memplan::cli {

/// What fits in `memory_bytes`, in the form that docs/sizing.md describes.
nlohmann::json capacity_of(Survey& survey, std::uint64_t memory_bytes);

}  // namespace memplan::cli
