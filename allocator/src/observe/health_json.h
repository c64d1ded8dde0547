#pragma once

#include <nlohmann/json.hpp>

#include "memplan/explanation.h"

namespace memplan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryAccount, resident_bytes, before_first_run_bytes,
                                   arena_bytes, held_output_bytes, free_pool_bytes,
                                   outside_c10_bytes, kernel_code_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, kind, bytes, cause, advice, options)

namespace detail {

/// Names come from users, and need not be UTF-8.
inline std::string text_of_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace detail
}  // namespace memplan
