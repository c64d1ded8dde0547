#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <filesystem>
#include <string>
#include <string_view>

#include "memplan/error.h"

namespace memplan {

inline void append_one(std::string& out, std::string_view text) {
  out += text;
}

inline void append_one(std::string& out, std::integral auto number) {
  std::array<char, 20> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

/// Appends strings and whole numbers.
void append(std::string& out, const auto&... parts) {
  (append_one(out, parts), ...);
}

/// Text from a file, made short and printable for a message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t max_length = 60;
  std::string shown = "'";
  for (const unsigned char byte : text.substr(0, max_length)) {
    shown += byte < ' ' || byte == 127 ? '?' : static_cast<char>(byte);
  }
  return shown + (text.size() > max_length ? "...'" : "'");
}

inline void refuse_utf16(std::string_view text) {
  if (text.substr(0, 8).find('\0') != std::string_view::npos || text.starts_with("\xFF\xFE")) {
    throw Error("the file is UTF-16 or binary; save it as UTF-8 text");
  }
}

/// Runs an action, and starts the message of its Error with the file's name.
auto naming_file(const std::filesystem::path& path, auto action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

}  // namespace memplan
