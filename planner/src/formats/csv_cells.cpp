#include "formats/csv_cells.h"

#include <algorithm>

#include "memplan/error.h"
#include "size_limits.h"

namespace memplan {
namespace {

constexpr auto npos = std::string_view::npos;

bool ends_line(char c) {
  return c == '\n' || c == '\r';
}

// Looks past apostrophes, so that text which already starts with one also comes back unchanged.
bool looks_like_formula(std::string_view text) {
  const std::size_t start = text.find_first_not_of("' \t\r\n");
  if (start == npos || std::string_view("=+-@").find(text[start]) == npos) return false;
  return text[start] != '-' || text.find_first_not_of("0123456789.", start + 1) != npos;
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  const std::string_view line(text.begin(), std::ranges::find_if(text, ends_line));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

std::string_view trimmed(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

void CsvRows::skip_spaces() {
  while (rest_.starts_with(' ') || (rest_.starts_with('\t') && separator_ != '\t')) {
    rest_.remove_prefix(1);
  }
}

void CsvRows::read_quoted(std::string& cell) {
  while (true) {
    const std::size_t quote = rest_.find('"', 1);
    if (quote == npos) throw Error("a quote is never closed");
    cell += rest_.substr(1, quote - 1);
    rest_.remove_prefix(quote + 1);
    if (!rest_.starts_with('"')) break;
    cell += '"';
  }
  next_line_ += std::ranges::count(cell, '\n');
  skip_spaces();
  if (!rest_.empty() && rest_.front() != separator_ && !ends_line(rest_.front())) {
    throw Error("text follows a closing quote");
  }
}

bool CsvRows::next(std::vector<std::string>& cells) {
  cells.clear();
  if (rest_.empty()) return false;
  line_ = next_line_++;
  while (true) {
    if (cells.size() == max_csv_columns) {
      throw Error("there are more than the limit of " + std::to_string(max_csv_columns) +
                  " columns");
    }
    std::string& cell = cells.emplace_back();
    skip_spaces();
    if (rest_.starts_with('"')) {
      read_quoted(cell);
    } else {
      const auto ends_cell = [&](char c) { return c == separator_ || ends_line(c); };
      const std::string_view text(rest_.begin(), std::ranges::find_if(rest_, ends_cell));
      cell = trimmed(text);
      rest_.remove_prefix(text.size());
    }
    if (cell.starts_with('\'') && looks_like_formula(cell)) cell.erase(0, 1);
    if (!rest_.starts_with(separator_)) break;
    rest_.remove_prefix(1);
  }
  take_line(rest_);
  return true;
}

void append_cell(std::string& out, std::string_view text) {
  const bool quoted = text.find_first_of(",;\t\"\r\n") != npos || trimmed(text) != text;
  if (quoted) out += '"';
  if (looks_like_formula(text)) out += '\'';
  for (const char c : text) {
    if (c == '"') out += '"';
    out += c;
  }
  if (quoted) out += '"';
}

}  // namespace memplan
