#include "formats/json_document.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/text.h"
#include "memplan/error.h"
#include "size_limits.h"

namespace memplan {
namespace {

using nlohmann::json;

constexpr std::size_t max_depth = 16;
constexpr std::size_t max_values = 6 * max_events_in_file;
// The parser copies all that it has read since the last number or string, several times over.
constexpr std::size_t max_token_bytes = 1 << 20;

[[noreturn]] void refuse_past(std::size_t limit, const char* what) {
  throw Error("the JSON has more than the limit of " + std::to_string(limit) + " " + what);
}

// Looks only at punctuation. Parsing up to a limit would take several times as long.
// Returns the most values that the parser can find.
std::size_t check_limits(std::string_view text) {
  if (text.size() > max_json_bytes) refuse_past(max_json_bytes, "bytes");
  std::array<std::size_t, max_depth + 1> commas{};  // In each open container.
  std::size_t depth = 0, values = 0, token_start = 0;
  bool in_string = false, in_digits = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (at - token_start > max_token_bytes)
      refuse_past(max_token_bytes, "bytes in or between values");
    if (in_string) {
      if (c == '\\') ++at;
      in_string = c != '"';
    } else if (c >= '0' && c <= '9') {
      if (!std::exchange(in_digits, true)) token_start = at;
    } else if (c == '"') {
      in_string = true;
      token_start = at;
    } else if (c == ']' || c == '}') {
      if (depth > 0) --depth;
    } else if (c == '[' || c == '{' || c == ',' || c == ':') {
      in_digits = false;
      if (++values > max_values) refuse_past(max_values, "values");
      if (c == '[' || c == '{') {
        if (++depth > max_depth) refuse_past(max_depth, "levels of nesting");
        commas[depth] = 0;
      } else if (depth == 0) {
        break;  // The parser will stop here, with a better message.
      } else if (++commas[depth] == max_events) {
        refuse_past(max_events, "events or other items in one list");
      }
    }
  }
  return values + 1;
}

}  // namespace

// Receives nlohmann's SAX events.
class JsonDocument::Builder {
 public:
  Builder(JsonDocument& document, std::string_view text) : document_(document), text_(text) {}

  bool null() { return add(Kind::other, 0); }
  bool boolean(bool) { return add(Kind::other, 0); }
  bool binary(json::binary_t&) { return add(Kind::other, 0); }
  bool number_float(double, const std::string&) { return add(Kind::other, 0); }
  bool number_integer(std::int64_t value) { return add(Kind::negative, value); }
  bool number_unsigned(std::uint64_t value) { return add(Kind::natural, value); }
  bool key(const std::string& text) { return string(text); }
  bool string(const std::string& text) {
    const std::uint64_t start = document_.strings_.size();
    document_.strings_ += text;
    return add(Kind::string, start << 32 | text.size());
  }
  bool start_object(std::size_t) { return open(Kind::object); }
  bool start_array(std::size_t) { return open(Kind::array); }
  bool end_object() { return end_array(); }
  bool end_array() {
    document_.payloads_[open_.back()] = document_.kinds_.size();
    open_.pop_back();
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const json::exception&) {
    if (position > text_.size()) {
      throw Error(document_.kinds_.empty() ? "the file holds no JSON value"
                                           : "the JSON ends early: the file is truncated");
    }
    const std::string_view before = text_.substr(0, position - 1);
    const std::size_t line_start = before.rfind('\n') + 1;
    throw Error("not valid JSON in UTF-8 at line " +
                std::to_string(std::ranges::count(before, '\n') + 1) + ", column " +
                std::to_string(position - line_start) +
                (open_.empty() ? "; if this is CSV, end its name in .csv" : ""));
  }

 private:
  bool add(Kind kind, std::uint64_t payload) {
    document_.kinds_.push_back(kind);
    document_.payloads_.push_back(payload);
    return true;
  }

  bool open(Kind kind) {
    open_.push_back(document_.kinds_.size());
    return add(kind, 0);
  }

  JsonDocument& document_;
  std::string_view text_;
  std::vector<std::size_t> open_;
};

JsonDocument::JsonDocument(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) refuse_as_binary();
  const std::size_t most_values = check_limits(text);
  kinds_.reserve(most_values);
  payloads_.reserve(most_values);
  Builder builder(*this, text);
  json::sax_parse(text.begin(), text.end(), &builder);
}

std::string json_string(const std::string& text) {
  if (text.size() > max_name_bytes) refuse_past(max_name_bytes, "bytes in a name");
  return json(text).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace memplan
