#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

namespace memplan::cli {

/// The resident bytes now, at their peak, and not backed by a file.
nlohmann::json resident_memory();
void reset_peak_memory();
std::uint64_t page_faults();

/// Which library serves malloc, and whether it keeps what is freed. Observed, not configured.
nlohmann::json describe_malloc();

}  // namespace memplan::cli
