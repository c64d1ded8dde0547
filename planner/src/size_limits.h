#pragma once

#include <cstddef>
#include <cstdint>

// docs/formats.md states these limits.

namespace memplan {

/// Bounds all sizes, alignments and pins together, so that sums of offsets fit in an int64_t.
inline constexpr std::uint64_t max_total_bytes = std::uint64_t{1} << 62;
/// Bounds the magnitude of a time, so that a lifetime's length fits in an int64_t.
inline constexpr std::int64_t max_time = (std::int64_t{1} << 62) - 1;

inline constexpr std::uint64_t max_arena_bytes = std::uint64_t{1} << 44;
inline constexpr std::size_t max_events = 4'000'000;
/// Room for the default max_plans plans of the default max_trace_events each.
inline constexpr std::size_t max_events_in_file = 16'000'000;
inline constexpr std::size_t max_name_bytes = 1 << 16;
inline constexpr std::uint64_t max_json_bytes = std::uint64_t{512} << 20;
inline constexpr std::uint64_t max_csv_bytes = std::uint64_t{128} << 20;
inline constexpr std::size_t max_csv_lines = 2'000'000;
inline constexpr std::size_t max_csv_columns = 16'384;
inline constexpr std::size_t max_csv_gaps = 500'000;

}  // namespace memplan
