#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace memplan {

/// Parsed JSON, as a flat list of nine bytes a value: a tree would take ten times as much.
class JsonDocument {
 public:
  class Value;

  /// Throws Error for bad syntax, or for input past a limit.
  explicit JsonDocument(std::string_view text);

  Value root() const;

 private:
  class Builder;
  enum class Kind : std::uint8_t { object, array, string, natural, negative, other };

  std::vector<Kind> kinds_;
  // A number; a container's end; or a string's start in strings_ and its length, as two halves.
  std::vector<std::uint64_t> payloads_;
  std::string strings_;
};

/// A value in a document. Accessors throw Error, with the value's path, if it has another type.
/// It is also the iterator over an array's elements.
class JsonDocument::Value {
 public:
  Value() = default;
  Value(const JsonDocument& document, std::size_t index) : document_(&document), index_(index) {}

  std::uint64_t natural(std::uint64_t max = UINT64_MAX) const;
  std::int64_t integer() const;
  std::uint64_t hash() const;  ///< From 16 hexadecimal digits.
  std::string_view string() const;

  bool has(std::string_view key) const;  ///< False for anything but an object.
  Value operator[](std::string_view key) const;
  /// Refuses a repeated member, and one that is not listed.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  Value begin() const;
  Value end() const { return {*document_, after()}; }
  std::size_t size() const;
  /// The elements of an array that must have exactly this many.
  template <std::size_t count>
  std::array<Value, count> elements() const {
    if (size() != count) refuse("must be a list of " + std::to_string(count) + " items");
    std::array<Value, count> children{begin()};
    for (std::size_t i = 1; i < count; ++i) children[i] = children[i - 1].end();
    return children;
  }

  Value operator*() const { return *this; }
  Value& operator++() { return *this = end(); }
  bool operator==(const Value&) const = default;

  [[noreturn]] void refuse(const std::string& fault) const;

 private:
  Kind kind() const { return document_->kinds_[index_]; }
  std::uint64_t payload() const { return document_->payloads_[index_]; }
  std::size_t after() const { return kind() <= Kind::array ? payload() : index_ + 1; }
  Value first_child() const { return {*document_, index_ + 1}; }
  Value find(std::string_view key) const;
  std::string path() const;

  const JsonDocument* document_ = nullptr;
  std::size_t index_ = 0;
};

using JsonValue = JsonDocument::Value;

inline JsonValue JsonDocument::root() const {
  return {*this, 0};
}

/// A JSON string. Bytes that are not UTF-8 become U+FFFD. Throws Error past max_name_bytes.
std::string json_string(const std::string& text);

}  // namespace memplan
