#include "run/runtime.h"

#include <cstdlib>

namespace memplan::detail {

Runtime& process_runtime() {
  static Runtime& runtime = *new Runtime(linux_system(), [] {
    process_runtime().background.stop_jobs();
    process_runtime().models.park();
  });
  return runtime;
}

namespace {

// Made at load, so that no fork() can catch another thread inside its initialisation.
[[maybe_unused]] const Runtime& runtime_at_load = process_runtime();
[[maybe_unused]] const int leaves_at_exit = std::atexit([] {
  Runtime& runtime = process_runtime();
  runtime.models.park();
  runtime.models.reports.leave();
  runtime.gate.leave_service();
});

}  // namespace
}  // namespace memplan::detail
