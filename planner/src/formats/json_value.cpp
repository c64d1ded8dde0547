#include <algorithm>
#include <charconv>

#include "formats/json_document.h"
#include "formats/text.h"
#include "memplan/error.h"

namespace memplan {

std::uint64_t JsonValue::natural(std::uint64_t max) const {
  if (kind() != Kind::natural || payload() > max) {
    refuse("must be a whole number in plain digits, from 0 to " + std::to_string(max));
  }
  return payload();
}

std::int64_t JsonValue::integer() const {
  if (kind() != Kind::negative && (kind() != Kind::natural || payload() > INT64_MAX)) {
    refuse("must be a whole number of 64 bits");
  }
  return static_cast<std::int64_t>(payload());
}

std::uint64_t JsonValue::hash() const {
  const std::string_view digits = string();
  const char* const last = digits.data() + digits.size();
  std::uint64_t value = 0;
  if (digits.size() != 16 || std::from_chars(&digits.front(), last, value, 16).ptr != last) {
    refuse("must be 16 hexadecimal digits");
  }
  return value;
}

std::string_view JsonValue::string() const {
  if (kind() != Kind::string) refuse("must be a string");
  return std::string_view(document_->strings_).substr(payload() >> 32, payload() & UINT32_MAX);
}

// An object's children are its keys and values in turn.
JsonValue JsonValue::find(std::string_view key) const {
  for (Value child = first_child(); child != end(); ++ ++child) {
    if (child.string() == key) return ++child;
  }
  return end();
}

bool JsonValue::has(std::string_view key) const {
  return kind() == Kind::object && find(key) != end();
}

JsonValue JsonValue::operator[](std::string_view key) const {
  if (kind() != Kind::object) refuse("must be an object");
  const Value member = find(key);
  if (member == end()) refuse("lacks " + excerpt(key));
  return member;
}

void JsonValue::allow_only(std::initializer_list<std::string_view> keys) const {
  if (kind() != Kind::object) refuse("must be an object");
  for (Value child = first_child(); child != end(); ++ ++child) {
    const std::string_view key = child.string();
    if (std::ranges::count(keys, key) == 0) refuse("has the unknown member " + excerpt(key));
    if (find(key) != child.end()) refuse("has " + excerpt(key) + " twice");
  }
}

JsonValue JsonValue::begin() const {
  if (kind() != Kind::array) refuse("must be a list");
  return first_child();
}

std::size_t JsonValue::size() const {
  std::size_t count = 0;
  for (Value child = begin(); child != end(); ++child) ++count;
  return count;
}

// Found by descending from the root, so that values need not carry it.
std::string JsonValue::path() const {
  std::string path;
  for (Value parent = document_->root(); parent != *this;) {
    Value child = parent.first_child();
    Value previous = child;
    std::size_t position = 0;
    for (; child.after() <= index_; ++child, ++position) previous = child;
    if (parent.kind() == Kind::array) {
      path.append("[").append(std::to_string(position)).append("]");
    } else {
      path.append(path.empty() ? "" : ".").append(previous.string());
    }
    parent = child;
  }
  return path.empty() ? "the top level" : path;
}

void JsonValue::refuse(const std::string& fault) const {
  throw Error(path() + " " + fault);
}

}  // namespace memplan
