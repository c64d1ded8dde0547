#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// CSV as RFC 4180 has it. Boost.Tokenizer reads neither its doubled quotes nor its line breaks.

namespace memplan {

/// Splits text into rows of cells, without the spaces around them.
class CsvRows {
 public:
  CsvRows(std::string_view text, char separator, std::size_t first_line)
      : rest_(text), separator_(separator), next_line_(first_line) {}

  /// Returns false at the end. Throws Error for a broken quote or too many columns.
  bool next(std::vector<std::string>& cells);
  /// Where the last row began.
  std::size_t line() const { return line_; }

 private:
  void skip_spaces();
  void read_quoted(std::string& cell);

  std::string_view rest_;
  char separator_;
  std::size_t line_ = 0;
  std::size_t next_line_;
};

/// Removes the first line from the text, with its LF, CRLF or CR, and returns it without them.
std::string_view take_line(std::string_view& text);

std::string_view trimmed(std::string_view text);

/// Quotes the text if need be, and puts an apostrophe before what a spreadsheet would run as a
/// formula. CsvRows undoes both.
void append_cell(std::string& out, std::string_view text);

}  // namespace memplan
