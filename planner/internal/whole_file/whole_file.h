#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace memplan {

/// Throws Error if the file cannot be read or holds more than max_bytes.
std::string read_whole_file(const std::filesystem::path& path, std::uint64_t max_bytes);

/// Replaces the file in one step, so a failure or a kill leaves the earlier one intact. It
/// follows symbolic links, and throws Error for a file that is read-only.
void write_whole_file(const std::filesystem::path& path, std::string_view content);

/// Throws the Error that write_whole_file would, so that long work can fail before it starts.
void check_writable(const std::filesystem::path& path);

}  // namespace memplan
