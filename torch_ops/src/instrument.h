#pragma once

#include <cstdint>
#include <set>

#include "script_classes.h"

namespace torch::jit {
struct Module;
}

namespace memplan::detail {

/// A deep copy of the module whose forward opens a run on `memory`, and announces each node that
/// may allocate. Nodes are numbered in graph order. Those in `idle_nodes` ran without allocating:
/// they are left out, unless they copy for some inputs and alias for others.
torch::jit::Module instrument(const torch::jit::Module& module,
                              const c10::intrusive_ptr<ScriptMemory>& memory,
                              const std::set<std::uint32_t>& idle_nodes);

}  // namespace memplan::detail
