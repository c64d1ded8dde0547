#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "memplan/buffer.h"
#include "memplan/files.h"
#include "memplan/trace.h"

// One view of every file that the command reads. It is no part of the public surface.

namespace memplan {

struct BufferSet {
  std::vector<Buffer> buffers;
  /// For each buffer, its id in a CSV file, or the number of its allocation in a trace.
  std::vector<std::string> ids;
  /// Present, and verified, if the file gives every buffer an offset.
  std::optional<Offsets> offsets;

  /// The trace that the buffers come from, if any, and each one's index into its origins.
  std::optional<Trace> trace;
  std::vector<std::uint32_t> origins;

  /// The header of the CSV file that the buffers come from, if any.
  std::vector<std::string> columns;
  /// The cells of the columns that we only pass on, row by row, each ended by a NUL.
  std::string other_cells;
  /// What the reader left out, for the user. Empty if nothing.
  std::string warning;
};

BufferSet buffer_set_of(Trace trace);

/// Reads a trace, plan or CSV file. Only a JSON plan file gives more or fewer sets than one.
/// Warnings go to standard error.
std::vector<BufferSet> load_buffer_sets(const std::filesystem::path& path);

/// For a set without offsets.
std::string why_no_plan(const BufferSet& set);

/// Throws the Error that save_planned_sets would for the destination, before any planning.
void check_can_save(const std::vector<BufferSet>& sets, const std::filesystem::path& path);

/// Writes sets that have offsets, as CSV or JSON according to the name.
void save_planned_sets(std::vector<BufferSet> sets, const std::filesystem::path& path,
                       std::vector<RequestRecord> requests);

/// Writes a trace as CSV or JSON according to the name.
void save_trace_or_csv(const Trace& trace, const std::filesystem::path& path);

}  // namespace memplan
