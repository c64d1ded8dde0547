#pragma once

#include <string>
#include <string_view>

#include "observe/report.h"

// A report as it lies in its file, without its models' statistics. It is not JSON, because a JSON
// tree takes heap to be destroyed, and so would end a process whose heap has run out.

namespace memplan::detail {

std::string bytes_of(const Report& report);
/// Throws Error if they are damaged, or of another version.
Report report_from(std::string_view bytes);

}  // namespace memplan::detail
