#pragma once

#include <cstddef>
#include <string_view>

namespace memplan {

/// Throws Error for text past a limit. It looks only at punctuation: parsing up to a limit would
/// take many times the time and the memory.
void check_json_limits(std::string_view text);

[[noreturn]] void refuse_past(std::size_t limit, const char* what);

}  // namespace memplan
