#pragma once

#include <algorithm>
#include <iomanip>
#include <ostream>
#include <string>
#include <vector>

namespace memplan::cli {

using Row = std::vector<std::string>;

/// Prints aligned columns and then an empty line. No row may be longer than the first.
inline void print_rows(const std::vector<Row>& rows, std::ostream& out) {
  std::vector<int> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
    }
  }
  for (const Row& row : rows) {
    out << std::left << std::setw(widths[0]) << row[0] << std::right;
    for (std::size_t column = 1; column < row.size(); ++column) {
      out << std::setw(widths[column] + 2) << row[column];
    }
    out << '\n';
  }
  out << '\n';
}

}  // namespace memplan::cli
