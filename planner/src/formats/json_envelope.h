#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/json_document.h"

// What all our JSON files share: a format, a version and, for plans, a checksum.

namespace memplan {

/// The newest version. All earlier ones are read.
std::uint64_t current_version_of(std::string_view format);

/// The file's format name. Throws Error if it has none, or a version that we cannot read.
std::string_view format_of(JsonValue root);

/// The text of a file. Throws Error if it is too large to read back.
std::string in_envelope(std::string_view format, JsonMembers members,
                        std::optional<std::uint64_t> version = {});

/// As digits, because many JSON tools round numbers past 2^53.
std::string hash_digits(std::uint64_t hash);

/// Throws Error for a name past max_name_bytes.
std::string checked_name(std::string name);

/// 64-bit FNV-1a over values, not text, so that reformatting a file does no harm.
class Checksum {
 public:
  void add(const auto&... values) { (add_one(values), ...); }
  JsonMembers::value_type member() const { return {"checksum", json_text(hash_digits(state_))}; }
  /// Throws Error unless the file's "checksum" member agrees.
  void check(JsonValue root) const;

 private:
  void add_one(std::uint64_t number);
  void add_one(const std::string& name);
  void add_byte(std::uint8_t byte) { state_ = (state_ ^ byte) * 0x100000001b3; }

  std::uint64_t state_ = 0xcbf29ce484222325;
};

}  // namespace memplan
