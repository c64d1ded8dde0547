#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "memplan/trace.h"

namespace memplan {

/// Throws Error for bad syntax, a repeated member, or input past a limit.
nlohmann::json parse_json(std::string_view text);

/// A value in a parsed file. Accessors throw Error, with the value's place, if it has another type.
class JsonValue {
 public:
  explicit JsonValue(const nlohmann::json& root) : JsonValue(root, root) {}

  std::uint64_t natural(std::uint64_t max = UINT64_MAX) const;
  std::int64_t integer() const;
  std::uint64_t hash() const;  ///< From 16 hexadecimal digits.
  const std::string& string() const;

  bool has(const char* key) const { return value_->contains(key); }
  JsonValue operator[](const char* key) const;
  void allow_only(std::initializer_list<std::string_view> keys) const;

  std::vector<JsonValue> items() const;
  /// Of a list that must have exactly this many.
  std::vector<JsonValue> items(std::size_t count) const;
  /// Of a member "events". A trace has millions, so parse_json() keeps them out of the tree.
  void add_events_to(Trace& trace) const;

  [[noreturn]] void refuse(const std::string& fault) const;

 private:
  JsonValue(const nlohmann::json& root, const nlohmann::json& value)
      : root_(&root), value_(&value) {}

  const nlohmann::json* root_;
  const nlohmann::json* value_;
};

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const nlohmann::json& value);

/// A list's text, made a part at a time so that no tree holds all of it.
std::string json_list(std::size_t count, const std::function<nlohmann::json(std::size_t)>& item_at);

/// An object's text, from its keys and the texts of its values, one on each line.
using JsonMembers = std::vector<std::pair<const char*, std::string>>;
std::string json_object(const JsonMembers& members);

}  // namespace memplan
