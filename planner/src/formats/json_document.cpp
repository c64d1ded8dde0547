#include "formats/json_document.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/text.h"
#include "memplan/error.h"
#include "size_limits.h"

namespace memplan {
namespace {

using nlohmann::json;

constexpr std::size_t max_depth = 16;
constexpr std::size_t max_values = 20'000'000;
// The parser copies all that it has read since the last number or string, several times over.
constexpr std::ptrdiff_t max_token_bytes = 1 << 20;

[[noreturn]] void refuse_past(std::size_t limit, const char* what) {
  throw Error("the JSON has more than the limit of " + std::to_string(limit) + " " + what);
}

// Feeds the parser, and counts down the bytes that it may read before its next token.
struct MeteredIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *position; }
  MeteredIterator& operator++() {
    if (--*allowance < 0) refuse_past(max_token_bytes, "bytes in or between values");
    ++position;
    return *this;
  }
  bool operator==(const MeteredIterator&) const = default;

  pointer position;
  std::ptrdiff_t* allowance;
};

}  // namespace

// Receives nlohmann's SAX events.
class JsonDocument::Builder {
 public:
  Builder(JsonDocument& document, std::string_view text) : document_(document), text_(text) {}

  void build() {
    json::sax_parse(MeteredIterator{text_.data(), &allowance_},
                    MeteredIterator{text_.data() + text_.size(), &allowance_}, this);
  }

  bool null() { return add(Kind::other, 0); }
  bool boolean(bool) { return add(Kind::other, 0); }
  bool binary(json::binary_t&) { return add(Kind::other, 0); }
  bool number_float(double, const std::string&) { return add_token(Kind::other, 0); }
  bool number_integer(std::int64_t value) { return add_token(Kind::negative, value); }
  bool number_unsigned(std::uint64_t value) { return add_token(Kind::natural, value); }
  bool key(const std::string& text) { return string(text); }
  bool string(const std::string& text) {
    const std::uint64_t start = document_.strings_.size();
    document_.strings_ += text;
    return add_token(Kind::string, start << 32 | text.size());
  }
  bool start_object(std::size_t) { return open(Kind::object); }
  bool start_array(std::size_t) { return open(Kind::array); }
  bool end_object() { return end_array(); }
  bool end_array() {
    document_.payloads_[open_.back().index] = document_.kinds_.size();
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
                (open_.empty() ? "; a CSV file needs a name that ends in .csv" : ""));
  }

 private:
  struct Container {
    std::size_t index = 0;
    std::size_t children = 0;
  };

  bool add(Kind kind, std::uint64_t payload) {
    if (document_.kinds_.size() == max_values) refuse_past(max_values, "values");
    if (!open_.empty() && ++open_.back().children > max_events) {
      refuse_past(max_events, "events or other items in one list");
    }
    document_.kinds_.push_back(kind);
    document_.payloads_.push_back(payload);
    return true;
  }

  bool add_token(Kind kind, std::uint64_t payload) {
    allowance_ = max_token_bytes;
    return add(kind, payload);
  }

  bool open(Kind kind) {
    if (open_.size() == max_depth) refuse_past(max_depth, "levels of nesting");
    add(kind, 0);
    open_.push_back({document_.kinds_.size() - 1});
    return true;
  }

  JsonDocument& document_;
  std::string_view text_;
  std::vector<Container> open_;
  std::ptrdiff_t allowance_ = max_token_bytes;
};

JsonDocument::JsonDocument(std::string_view text) {
  if (text.size() > max_file_bytes) refuse_past(max_file_bytes, "bytes");
  if (text.find('\0') != std::string_view::npos) refuse_as_binary();
  const std::size_t most_values = std::min(text.size() / 2 + max_depth, max_values);
  kinds_.reserve(most_values);
  payloads_.reserve(most_values);
  Builder(*this, text).build();
}

std::string json_string(const std::string& text) {
  if (text.size() > max_name_bytes) refuse_past(max_name_bytes, "bytes in a name");
  return json(text).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace memplan
