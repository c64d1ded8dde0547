#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <filesystem>
#include <string>
#include <string_view>

#include "memplan/error.h"
#include "size_limits.h"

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

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

/// Whether the name ends in ".csv", in any letter case.
inline bool is_csv_path(const std::filesystem::path& path) {
  return lower_case(path.string()).ends_with(".csv");
}

[[noreturn]] inline void refuse_as_binary() {
  throw Error("the file is UTF-16 or binary; save it as UTF-8 text");
}

/// We write no file that we would refuse to read.
inline void check_saved_size(const std::string& text, std::uint64_t max_bytes) {
  if (text.size() > max_bytes) {
    throw Error("the file would pass the limit of " + std::to_string(max_bytes) + " bytes");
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
