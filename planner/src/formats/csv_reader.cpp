#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>

#include "formats/csv.h"
#include "formats/csv_cells.h"
#include "formats/text.h"
#include "memplan/verify.h"
#include "size_limits.h"

namespace memplan {
namespace {

using std::to_string;

constexpr std::size_t max_lines_before_header = 100;
constexpr std::size_t max_header_bytes = 1 << 20;

std::string column_key(std::string_view cell) {
  return lower_case(trimmed(cell));
}

// The header is the first line that has the four required columns, under any separator.
CsvRows rows_from_header(std::string_view text) {
  constexpr std::array required = {"id", "lower", "upper", "size"};
  std::string complaint = "no header found: the columns id, lower, upper and size are required";
  std::size_t fewest_missing = required.size() - 1;
  std::vector<std::string> cells;
  for (std::size_t line = 1; line <= max_lines_before_header && !text.empty(); ++line) {
    const std::string_view from_here = text;
    const std::string_view candidate = take_line(text).substr(0, max_header_bytes);
    for (const char separator : {',', ';', '\t'}) {
      try {
        CsvRows(candidate, separator, line).next(cells);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // A title need not be valid CSV. If this is the header, reading it will say what is wrong.
      }
      std::vector<const char*> missing(required.begin(), required.end());
      for (const std::string& cell : cells) {
        const Column column = column_named(column_key(cell));
        std::erase_if(missing, [&](const char* name) { return column_named(name) == column; });
      }
      if (missing.empty()) return {from_here, separator, line};
      if (missing.size() >= fewest_missing) continue;
      fewest_missing = missing.size();
      complaint =
          "line " + to_string(line) + ": the header lacks the column " + excerpt(missing[0]);
    }
  }
  throw Error(complaint);
}

std::int64_t parse_integer(const char* what, std::string_view cell) {
  const std::string_view text = trimmed(cell);
  const char* const last = text.data() + text.size();
  const bool has_plus = text.starts_with('+') && !text.starts_with("+-");
  std::int64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data() + (has_plus ? 1 : 0), last, value);
  // "1.000" may mean a thousand, but "1.0" cannot.
  const std::string_view rest(stop, last);
  if (error == std::errc() && (rest.empty() || rest == ".0" || rest == ".00") &&
      value < INT64_MAX) {
    return value;
  }
  if (text.empty()) throw Error(std::string(what) + " is empty");
  const bool too_large = error == std::errc::result_out_of_range || value == INT64_MAX;
  throw Error(what + (" " + excerpt(text)) +
              (too_large ? " is past the limit of 2^62"
                         : " is not a whole number in plain digits, such as 1048576"));
}

std::uint64_t parse_bytes(const char* what, std::string_view cell) {
  const std::int64_t value = parse_integer(what, cell);
  if (value < 0) throw Error(what + (" " + excerpt(cell)) + " is negative");
  return value;
}

// "a-b" or "a-b@lo:hi".
Gap parse_gap(std::string_view text) {
  const std::size_t at = std::min(text.find('@'), text.size());
  const std::size_t dash = text.find('-', 1);
  const std::size_t colon = text.find(':', at);
  if (dash >= at || (at < text.size() && colon == std::string_view::npos)) {
    throw Error("gap " + excerpt(text) + " must look like 3-7 or 3-7@0:64");
  }
  Gap gap{parse_integer("a gap's start", text.substr(0, dash)),
          parse_integer("a gap's end", text.substr(dash + 1, at - dash - 1))};
  if (at < text.size()) {
    gap.keep_begin = parse_bytes("a gap's first byte", text.substr(at + 1, colon - at - 1));
    gap.keep_end = parse_bytes("a gap's last byte", text.substr(colon + 1));
  }
  return gap;
}

// As spreadsheets label the row, in a few languages.
bool names_a_total(std::string_view cell) {
  constexpr std::array words = {"total", "grand total", "sum", "gesamt", "ergebnis", "somme"};
  const std::string name = lower_case(cell.substr(0, 16));
  return std::ranges::any_of(words, [&](const char* word) { return name.starts_with(word); });
}

class CsvReader {
 public:
  BufferSet read(CsvRows rows, std::size_t most_rows) {
    set_.buffers.reserve(most_rows);
    set_.ids.reserve(most_rows);
    try {
      rows.next(cells_);
      read_header();
      while (rows.next(cells_)) {
        if (std::ranges::all_of(cells_, &std::string::empty)) continue;
        if (is_total() && is_last(rows)) {
          set_.warning =
              "line " + to_string(rows.line()) + " holds the columns' sums, and is left out";
          break;
        }
        read_row();
        lines_.push_back(rows.line());
      }
    } catch (const Error& error) {
      throw Error("line " + to_string(rows.line()) + ": " + error.what());
    }
    refuse_repeated_ids();
    validate_buffers(set_.buffers, [&](std::size_t i) { return name_of(i); });
    Offsets offsets;
    for (const Buffer& buffer : set_.buffers) {
      if (buffer.pinned_offset) offsets.push_back(*buffer.pinned_offset);
    }
    if (std::ranges::count(kinds_, Column::offset) > 0 && offsets.size() == set_.buffers.size()) {
      set_.offsets = std::move(offsets);
    }
    return std::move(set_);
  }

 private:
  std::string name_of(std::size_t row) const {
    return "line " + to_string(lines_[row]) + " (id " + excerpt(set_.ids[row]) + ")";
  }

  static bool is_last(CsvRows rest) {
    for (std::vector<std::string> cells; rest.next(cells);) {
      if (!std::ranges::all_of(cells, &std::string::empty)) return false;
    }
    return true;
  }

  // A buffer may be named "Total", or happen to equal the sums, but hardly both.
  bool is_total() const {
    bool has_size = false;
    for (std::size_t i = 0; i < std::min(kinds_.size(), cells_.size()); ++i) {
      const std::string& cell = cells_[i];
      if (cell.empty() || kinds_[i] > Column::size) continue;
      const auto is_sum = [&](std::uint64_t sum) {
        return cell.substr(0, cell.find(".0")) == to_string(static_cast<std::int64_t>(sum));
      };
      has_size |= kinds_[i] == Column::size && is_sum(sums_[static_cast<int>(Column::size)]);
      if (kinds_[i] == Column::id ? names_a_total(cell)
                                  : is_sum(sums_[static_cast<int>(kinds_[i])]))
        continue;
      if (kinds_[i] == Column::size || !names_a_total(cell)) return false;
    }
    return has_size && !set_.buffers.empty();
  }

  void read_header() {
    header_cells_ = cells_.size();
    while (cells_.back().empty()) cells_.pop_back();
    for (const std::string& cell : cells_) {
      const std::string key = column_key(cell);
      const Column kind = column_named(key);
      const auto earlier = kind == Column::other ? kinds_.end() : std::ranges::find(kinds_, kind);
      if (earlier != kinds_.end()) {
        throw Error("the columns " + excerpt(set_.columns[earlier - kinds_.begin()]) + " and " +
                    excerpt(key) + " mean the same; keep one");
      }
      if (key == "end") inclusive_ = true;
      kinds_.push_back(kind);
      set_.columns.push_back(kind == Column::other && key != "hint" ? cell : key);
    }
  }

  void read_row() {
    while (cells_.size() > header_cells_ && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() < kinds_.size() || cells_.size() > header_cells_) {
      throw Error("it has " + to_string(cells_.size()) + " cells, but the header has " +
                  to_string(kinds_.size()));
    }
    Buffer& buffer = set_.buffers.emplace_back();
    for (std::size_t i = 0; i < kinds_.size(); ++i) read_cell(kinds_[i], cells_[i], buffer);
    sums_[static_cast<int>(Column::lower)] += buffer.lower;
    sums_[static_cast<int>(Column::upper)] += buffer.upper;
    sums_[static_cast<int>(Column::size)] += buffer.size;
    if (!inclusive_) return;
    if (buffer.upper < buffer.lower) throw Error("its lifetime ends before it starts");
    ++buffer.upper;
    for (Gap& gap : buffer.gaps) ++gap.upper;
  }

  void read_cell(Column kind, std::string& cell, Buffer& buffer) {
    switch (kind) {
      case Column::id:
        if (cell.empty()) throw Error("id is empty");
        if (cell.size() > max_name_bytes) throw Error("id is past the limit of 65536 bytes");
        set_.ids.push_back(std::move(cell));
        break;
      case Column::lower:
        buffer.lower = parse_integer("lower", cell);
        break;
      case Column::upper:
        buffer.upper = parse_integer(inclusive_ ? "end" : "upper", cell);
        break;
      case Column::size:
        buffer.size = parse_bytes("size", cell);
        break;
      case Column::alignment:
        if (!cell.empty()) buffer.alignment = parse_bytes("alignment", cell);
        break;
      case Column::offset:
        if (!cell.empty()) buffer.pinned_offset = parse_bytes("offset", cell);
        break;
      case Column::gaps:
        read_gaps(cell, buffer.gaps);
        break;
      case Column::other:
        set_.other_cells.append(cell).push_back('\0');
        break;
    }
  }

  void read_gaps(std::string_view text, std::vector<Gap>& gaps) {
    for (text = trimmed(text); !text.empty();) {
      if (++gap_count_ > max_csv_gaps) {
        throw Error("the file has more than the limit of " + to_string(max_csv_gaps) + " gaps");
      }
      const std::string_view gap = text.substr(0, text.find(' '));
      gaps.push_back(parse_gap(gap));
      text = trimmed(text.substr(gap.size()));
    }
    std::ranges::sort(gaps, {}, [](const Gap& gap) { return std::pair(gap.lower, gap.upper); });
  }

  void refuse_repeated_ids() const {
    std::vector<std::pair<std::size_t, std::size_t>> rows;  // Hashes first: they compare faster.
    rows.reserve(set_.ids.size());
    for (const std::string& id : set_.ids)
      rows.emplace_back(std::hash<std::string>()(id), rows.size());
    const auto key = [&](const auto& row) { return std::tie(row.first, set_.ids[row.second]); };
    std::ranges::stable_sort(rows, {}, key);
    if (const auto first = std::ranges::adjacent_find(rows, {}, key); first != rows.end()) {
      throw Error(name_of(first[1].second) + ": duplicate id, first used on line " +
                  to_string(lines_[first->second]));
    }
  }

  BufferSet set_;
  std::vector<Column> kinds_;
  std::size_t header_cells_ = 0;  // With the empty ones that spreadsheets leave at the end.
  bool inclusive_ = false;
  std::vector<std::string> cells_;
  std::vector<std::size_t> lines_;
  std::size_t gap_count_ = 0;
  std::array<std::uint64_t, static_cast<int>(Column::size) + 1> sums_{};  // By column.
};

}  // namespace

BufferSet read_csv(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) refuse_as_binary();
  std::size_t lines = 0;
  for (std::string_view rest = text; !rest.empty(); take_line(rest)) {
    if (++lines > max_csv_lines) {
      throw Error("the file has more than the limit of " + to_string(max_csv_lines) + " lines");
    }
  }
  return CsvReader().read(rows_from_header(text), lines);
}

}  // namespace memplan
