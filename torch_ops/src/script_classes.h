#pragma once

#include <ATen/core/ivalue.h>

#include <memory>

#include "memplan/model_memory.h"
#include "memplan/tracing_allocator.h"

// Saved models refer to all of these names, so none of them ever changes.

namespace memplan::detail {

inline constexpr const char* memory_attribute = "_memplan";
inline constexpr const char* open_op = "prim::OpenPlannedRun";
inline constexpr const char* close_op = "prim::ClosePlannedRun";
inline constexpr const char* node_op = "prim::PreAllocateTensor";

/// TorchScript's memplan.ModelMemory. It is saved as the text of a plan file.
struct ScriptMemory : torch::CustomClassHolder {
  explicit ScriptMemory(Options options = {})
      : memory(std::make_shared<ModelMemory>(std::move(options))) {}

  std::shared_ptr<ModelMemory> memory;
  TracingAllocator* tracer = nullptr;  ///< Set only on the private copy that embed() traces.
};

/// TorchScript's memplan.Run. If it is dropped unclosed, an exception has left the graph.
struct ScriptRun : torch::CustomClassHolder {
  explicit ScriptRun(Run opened) : run(std::move(opened)) {}
  ~ScriptRun() override { run.discard(); }

  Run run;
};

c10::IValue to_ivalue(c10::intrusive_ptr<ScriptMemory> memory);

/// Null if the value is anything else.
c10::intrusive_ptr<ScriptMemory> as_script_memory(const c10::IValue& value);

}  // namespace memplan::detail
