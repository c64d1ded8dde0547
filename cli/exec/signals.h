#pragma once

#include "process.h"

namespace memplan::cli {

/// Runs a program as if it were the command itself, and returns its wait status. `meanwhile` is
/// called after each signal, and at least once a second.
int run_and_relay_signals(const std::vector<std::string>& command, const Variables& variables,
                          const std::function<void()>& meanwhile);

/// Exits as that program did.
[[noreturn]] void end_as(int status);

}  // namespace memplan::cli
