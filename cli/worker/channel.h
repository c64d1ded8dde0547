#pragma once

#include <cstdio>
#include <iostream>
#include <optional>
#include <string>

#include "job.h"

// The worker's end of the protocol in job.h.

namespace memplan::cli {

inline void reply(const nlohmann::json& message) {
  dprintf(channel, "%s", to_line(message).c_str());
}

/// Empty once the command has gone.
inline std::optional<nlohmann::json> next_order() {
  std::string line;
  if (!std::getline(std::cin, line)) return {};
  return std::make_optional(nlohmann::json::parse(line));
}

}  // namespace memplan::cli
