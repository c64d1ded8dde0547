#pragma once

#include <string>
#include <string_view>

#include "buffer_set.h"
#include "formats/json_document.h"

// The JSON form of a plan for CSV buffers, whose exact sizes, times and gaps no trace can hold.

namespace memplan {

inline constexpr std::string_view buffers_format = "memplan-buffers";

std::string write_buffers_json(const BufferSet& set);
BufferSet read_buffers_json(JsonValue root);

}  // namespace memplan
