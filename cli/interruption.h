#pragma once

#include <stop_token>

namespace memplan::cli {

/// From now on, Ctrl-C and SIGTERM request a stop through the token, and do not end the process.
std::stop_token stop_on_interruption();

/// The signal that arrived, or 0.
int interrupting_signal();

}  // namespace memplan::cli
