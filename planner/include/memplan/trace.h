#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memplan/buffer.h"
#include "memplan/export.h"

namespace memplan {

/// Every slot starts and ends on a multiple of this, as LibTorch's own allocations start.
inline constexpr std::uint64_t slot_alignment = 64;

struct Event {
  enum class Kind : std::uint8_t { allocate, free, node };

  Kind kind = Kind::allocate;
  /// An index into Trace::allocations, or the number of the graph node that starts here.
  std::uint32_t id = 0;

  bool operator==(const Event&) const = default;
};

struct Allocation {
  std::uint64_t size = 0;
  std::uint32_t origin = 0;  ///< An index into Trace::origins.

  bool operator==(const Allocation&) const = default;
};

/// The code that made an allocation. Either name may be empty.
struct Origin {
  std::string op;
  std::string module;

  bool operator==(const Origin&) const = default;
};

/// One tensor among a request's inputs. A list of numbers has the dtype "list".
struct InputTensor {
  std::string dtype;  ///< Such as "float32".
  std::vector<std::int64_t> dims;

  bool operator==(const InputTensor&) const = default;
};

/// A request's inputs. They only steer the choice of plan: results never depend on them.
struct InputShape {
  std::uint64_t structure = 0;  ///< A hash of nesting, dtypes and ranks.
  std::uint64_t unit_dims = 0;  ///< A hash of stride orders and of which sizes are 1.
  std::uint64_t sizes = 0;      ///< A hash of all sizes.
  std::uint64_t elements = 0;   ///< The number of elements in all tensors.
  /// In order, also from inside objects, which the four above leave out. Version 1 files have none.
  std::vector<InputTensor> tensors = {};

  bool operator==(const InputShape&) const = default;
};

/// The tensors as `--input` takes them, such as "1,3,224,224 int64:1,8". Many are cut short.
MEMPLAN_API std::string to_string(const InputShape& shape);

/// What a run's allocations depend on, besides the model and its inputs.
struct Environment {
  std::string libtorch;
  int threads = 0;

  bool operator==(const Environment&) const = default;
};

/// The events of one run, in order. Allocations are numbered in the order they were made.
struct Trace {
  std::vector<Event> events;
  std::vector<Allocation> allocations;
  std::vector<Origin> origins;
  InputShape shape;
  Environment environment;
  /// The first allocation of each operator call. If it is empty, each allocation is a call.
  std::vector<std::uint32_t> calls = {};
  /// If not zero, runs of this shape vary with their data, and this is the most that one held.
  std::uint64_t worst_bytes = 0;
  /// At most how many of oneDNN's kernels the run used.
  std::uint64_t kernels = 0;
  /// As a model stored them with its plans: what its traffic wanted, if not zero, and its name.
  std::uint64_t kernel_cache = 0;
  std::string model = {};

  bool operator==(const Trace&) const = default;
};

/// Throws Error, naming the event, for an unmatched or repeated free or an index out of range.
MEMPLAN_API void validate_trace(const Trace& trace);

/// One buffer for each allocation that the run also freed, in the order of allocation. Times are
/// event indices, and sizes are rounded up to slot_alignment. Validates the trace first.
MEMPLAN_API std::vector<Buffer> buffers_of(const Trace& trace);

}  // namespace memplan
