#pragma once

#include <nlohmann/json.hpp>

#include "memplan/explanation.h"

namespace memplan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryAccount, resident_bytes, before_first_run_bytes,
                                   arena_bytes, held_output_bytes, free_pool_bytes,
                                   outside_c10_bytes, kernel_code_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, kind, bytes, cause, advice, options)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RequestSummary, number, name, sizes, size, estimate_bytes,
                                   peak_bytes, wait_seconds, seconds, state)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Explanation, name, account, findings, kernel_cache, limit_bytes,
                                   counted_bytes, service_workers, room_bytes, spilled_bytes,
                                   requests)

namespace detail {

/// Names come from users, and need not be UTF-8.
inline std::string text_of_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace detail
}  // namespace memplan
