#pragma once

#include <string>
#include <vector>

#include "buffer_set.h"

namespace memplan::cli {

/// The Chrome trace format: a span for each buffer and a counter of live bytes. Traces hold no
/// clock, so one event counts as one microsecond.
std::string format_chrome_trace(const std::vector<BufferSet>& sets);

}  // namespace memplan::cli
