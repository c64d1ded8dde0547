#pragma once

#include "admission/gate.h"
#include "base/background_thread.h"
#include "base/system.h"
#include "observe/model_registry.h"
#include "pool/pool.h"
#include "pool/upkeep.h"

namespace memplan::detail {

/// What all models share. It must outlive them, their runs and their tensors.
struct Runtime {
  /// Only the process's own has an `at_exit`, and only that one posts reports.
  explicit Runtime(System& its_system, void (*at_exit)() = nullptr)
      : system(its_system),
        pool(system, [this] { upkeep.look_soon(); }),
        upkeep(system, pool, [this] { background.wake(); }),
        gate(system, pool),
        models(pool, gate, at_exit != nullptr),
        background(system, [this] { return upkeep.do_what_is_due(); }, at_exit) {}

  System& system;
  Pool pool;
  Upkeep upkeep;
  Gate gate;
  ModelRegistry models;
  BackgroundThread background;  // Last, so that it stops before the others go.
};

/// The one on the real system. Never destroyed: tensors are freed during exit.
Runtime& process_runtime();

}  // namespace memplan::detail
