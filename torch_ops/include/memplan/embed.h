#pragma once

#include <memory>
#include <vector>

#include "memplan/export.h"
#include "memplan/model_memory.h"

namespace torch::jit {
struct Module;
}

namespace memplan {

/// A copy of the module that carries its own plans, made by running forward on each sample
/// without gradients. Its forward opens and closes a run itself, and prim::PreAllocateTensor
/// precedes each node that allocates. An earlier embedded plan is replaced.
MEMPLAN_API torch::jit::Module embed(const torch::jit::Module& module,
                                     const std::vector<std::vector<c10::IValue>>& samples);

/// The memory that an embedded module serves itself from, or null for any other module.
MEMPLAN_API std::shared_ptr<ModelMemory> embedded_memory(const torch::jit::Module& module);

}  // namespace memplan
