#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

namespace memplan::cli {

/// Its place among the arms, if the results have a peer.
std::optional<std::size_t> fastest_peer_in(const nlohmann::json& results);

/// Whether the results, or a Subject's settings, are of an AOTInductor package.
bool is_package(const nlohmann::json& results);

/// The members "advice", "verdict" (which starts with that), "next_step" (a sentence),
/// "next_command" (which it leads to, or empty), "speed_measure" and "is_conclusive".
nlohmann::json verdict_of(const nlohmann::json& results);

}  // namespace memplan::cli
