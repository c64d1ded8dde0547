#include "origins.h"

#include <boost/algorithm/string/predicate.hpp>
#include <map>

#include "formats/csv.h"

namespace memplan {

Origins::Origins(const BufferSet& set) : by_buffer(set.origins) {
  if (set.trace) {
    distinct = set.trace->origins;
    return;
  }
  std::map<std::pair<std::string_view, std::string_view>, std::uint32_t> numbers;
  const char* next_cell = set.other_cells.c_str();
  while (by_buffer.size() < set.buffers.size()) {
    std::string_view op;
    std::string_view module;
    for (const std::string& column : set.columns) {
      if (column_named(column) != Column::other) continue;
      const std::string_view cell = next_cell;
      next_cell += cell.size() + 1;
      if (boost::iequals(column, "op")) op = cell;
      if (boost::iequals(column, "module")) module = cell;
    }
    const auto [entry, is_new] = numbers.try_emplace({op, module}, distinct.size());
    if (is_new) distinct.push_back({std::string(op), std::string(module)});
    by_buffer.push_back(entry->second);
  }
}

}  // namespace memplan
