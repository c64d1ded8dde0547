#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

// Linux's side of what System says about files.

namespace memplan::detail::unnamed_files {

bool is_in_memory(const std::filesystem::path& folder);
std::byte* map(const std::filesystem::path& folder, std::uint64_t size);
int write_out(std::byte* at, std::uint64_t size);

}  // namespace memplan::detail::unnamed_files
