#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

namespace memplan::cli {

/// Its place among the arms, if the results have a peer.
std::optional<std::size_t> fastest_peer_in(const nlohmann::json& results);

/// The members "advice", "verdict" (which starts with that), "speed_measure" and "is_conclusive".
nlohmann::json verdict_of(const nlohmann::json& results);

}  // namespace memplan::cli
