#pragma once

#include <ostream>

#include "exec/session.h"

namespace memplan::cli {

/// Why nothing was planned, or not everywhere, as sentences.
std::vector<std::string> obstacles_in(const ExecReport& report);

void print_summary(const ExecReport& report, std::ostream& out);

}  // namespace memplan::cli
