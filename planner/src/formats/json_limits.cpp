#include "formats/json_limits.h"

#include <array>
#include <utility>

#include "formats/text.h"

namespace memplan {
namespace {

constexpr std::size_t max_depth = 16;
constexpr std::size_t max_values = 6 * max_events_in_file;
// The parser copies all that it has read since the last number or string, several times over.
constexpr std::size_t max_token_bytes = 1 << 20;

}  // namespace

void refuse_past(std::size_t limit, const char* what) {
  throw Error("the JSON has more than the limit of " + std::to_string(limit) + " " + what);
}

void check_json_limits(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) refuse_as_binary();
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
}

}  // namespace memplan
