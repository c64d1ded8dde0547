#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "buffer_set.h"

// The CSV format of MiniMalloc.

namespace memplan {

enum class Column : std::uint8_t { id, lower, upper, size, alignment, offset, gaps, other };

/// What a column holds, from its name in lower case.
inline Column column_named(std::string_view name) {
  if (name == "id" || name == "buffer" || name == "buffer_id") return Column::id;
  if (name == "lower" || name == "start" || name == "begin") return Column::lower;
  if (name == "upper" || name == "end") return Column::upper;
  if (name == "size") return Column::size;
  if (name == "alignment") return Column::alignment;
  if (name == "offset") return Column::offset;
  return name == "gaps" ? Column::gaps : Column::other;
}

/// Throws Error, naming the line. Offsets in the file become pins.
BufferSet read_csv(std::string_view text);

/// Keeps the set's columns, and adds "offset" if it has offsets.
std::string write_csv(const BufferSet& set);

}  // namespace memplan
