#include <algorithm>

#include "formats/csv.h"
#include "formats/csv_cells.h"
#include "formats/text.h"
#include "size_limits.h"

namespace memplan {
namespace {

std::vector<std::string> columns_of(const BufferSet& set) {
  std::vector<std::string> columns = set.columns;
  if (columns.empty()) {
    columns = {"id", "lower", "upper", "size", "alignment"};
    if (set.trace) {
      columns.insert(columns.end(), {"op", "module"});
    } else {
      columns.emplace_back("gaps");
    }
  }
  if (set.offsets && std::ranges::count(columns, "offset") == 0) columns.emplace_back("offset");
  return columns;
}

std::string origin_cells(const BufferSet& set) {
  std::string cells;
  for (const std::uint32_t index : set.origins) {
    const Origin& origin = set.trace->origins[index];
    for (const std::string* name : {&origin.op, &origin.module}) {
      cells.append(*name, 0, name->find('\0')).push_back('\0');
    }
    check_saved_size(cells, max_csv_bytes);
  }
  return cells;
}

std::string gaps_cell(const std::vector<Gap>& gaps, int inclusive) {
  std::string cell;
  for (const Gap& gap : gaps) {
    append(cell, cell.empty() ? "" : " ", gap.lower, "-", gap.upper - inclusive);
    if (gap.keep_end > 0) append(cell, "@", gap.keep_begin, ":", gap.keep_end);
  }
  return cell;
}

}  // namespace

std::string write_csv(const BufferSet& set) {
  if (set.buffers.size() >= max_csv_lines) {
    throw Error("the CSV would pass the limit of " + std::to_string(max_csv_lines) + " lines");
  }
  const std::vector<std::string> columns = columns_of(set);
  const int inclusive = std::ranges::count(columns, "end") > 0 ? 1 : 0;
  const std::string origins = origin_cells(set);
  const char* other_cell = set.trace ? origins.c_str() : set.other_cells.c_str();
  std::string out;
  std::vector<Column> kinds;
  for (const std::string& name : columns) {
    kinds.push_back(column_named(name));
    append_cell(out, name);
    out += ',';
  }
  out.back() = '\n';
  for (std::size_t row = 0; row < set.buffers.size(); ++row) {
    const Buffer& buffer = set.buffers[row];
    const auto offset = set.offsets ? (*set.offsets)[row] : buffer.pinned_offset;
    for (const Column kind : kinds) {
      if (kind == Column::id) append_cell(out, set.ids[row]);
      if (kind == Column::lower) append(out, buffer.lower);
      if (kind == Column::upper) append(out, buffer.upper - inclusive);
      if (kind == Column::size) append(out, buffer.size);
      if (kind == Column::alignment) append(out, buffer.alignment);
      if (kind == Column::offset && offset) append(out, *offset);
      if (kind == Column::gaps) append_cell(out, gaps_cell(buffer.gaps, inclusive));
      if (kind == Column::other) {
        const std::string_view cell = other_cell;
        append_cell(out, cell);
        other_cell += cell.size() + 1;
      }
      out += ',';
    }
    out.back() = '\n';
  }
  check_saved_size(out, max_csv_bytes);
  return out;
}

}  // namespace memplan
