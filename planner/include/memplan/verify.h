#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "memplan/buffer.h"
#include "memplan/export.h"

namespace memplan {

/// What messages call the buffer at an index. Without one, they say "buffer 3".
using BufferNamer = std::function<std::string(std::size_t)>;

/// Throws Error for a reversed lifetime, a bad alignment or gap, pins that conflict, or sizes
/// whose sum could overflow. Gaps must be in order of time.
MEMPLAN_API void validate_buffers(std::span<const Buffer> buffers, const BufferNamer& namer = {});

/// Returns the peak: the largest offset plus size. Throws Error for an invalid buffer, an offset
/// that breaks an alignment or a pin, or two buffers that hold the same byte at the same time.
MEMPLAN_API std::uint64_t verify_offsets(std::span<const Buffer> buffers,
                                         std::span<const std::uint64_t> offsets,
                                         const BufferNamer& namer = {});

/// No plan has a lower peak: the most bytes held at once, or the highest end of a single buffer.
MEMPLAN_API std::uint64_t lower_bound_of(std::span<const Buffer> buffers);

}  // namespace memplan
