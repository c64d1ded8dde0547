#pragma once

#include <cstdint>
#include <memory>

#include "memplan/export.h"

namespace memplan {
namespace detail {
class RunState;
}

/// While it is open, memplan serves the CPU allocations of the thread that opened it.
/// Tensors made in a run stay valid for as long as they are held.
class [[nodiscard]] MEMPLAN_API Run {
 public:
  /// A run that does nothing.
  Run() = default;
  explicit Run(std::shared_ptr<detail::RunState> state);
  Run(Run&& other) noexcept = default;
  Run& operator=(Run&& other) noexcept;
  /// Closes the run, or discards it if an exception is leaving it.
  ~Run();

  void close() noexcept;
  /// Closes a run whose request failed, so that no plan is made from part of a request.
  void discard() noexcept;

 private:
  std::shared_ptr<detail::RunState> state_;
  int exceptions_at_open_ = 0;
};

/// Tells the calling thread's run, if any, that a graph node starts. prim::PreAllocateTensor calls
/// this. Any number will do, so long as a node keeps its own.
MEMPLAN_API void enter_node(std::uint32_t node) noexcept;

}  // namespace memplan
