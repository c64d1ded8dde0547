#pragma once

#include <functional>
#include <string>

#include "memplan/export.h"
#include "memplan/model_memory.h"

// What memplan's own Python package and command need. None of it is public.

namespace memplan::detail {

/// The path of the TorchScript module that is running on this thread, such as "layer1.0.conv1".
MEMPLAN_API std::string script_module_path();

/// The memory inside TorchScript's memplan.ModelMemory, whose method hand_over() the argument must
/// call. Only libtorch_python could unpack Python's object for it, and memplan does not link that.
MEMPLAN_API std::shared_ptr<ModelMemory> receive_memory(
    const std::function<void()>& call_hand_over);

/// Under `memplan exec`: from now on, each outermost TorchScript call is a run. False if the
/// variables switch memplan off or are bad, which the summary then says.
MEMPLAN_API bool detect_runs();

/// The memory for a model that was found at `address`, until forget_detected() is called for that.
MEMPLAN_API std::shared_ptr<ModelMemory> detected_memory(const void* address,
                                                         const std::function<std::string()>& name);
MEMPLAN_API void forget_detected(const void* address);

}  // namespace memplan::detail
