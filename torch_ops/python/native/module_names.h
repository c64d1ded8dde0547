#pragma once

#include <string>

#include "objects.h"

// While a run is traced, a profile function follows its thread's calls of eager modules. An
// allocation can then read the name without the GIL, and replay pays nothing.

namespace memplan::python {

/// `root` may be None. It does nothing if the thread already has a profiler.
void start_naming_modules(PyObject* root);
void stop_naming_modules();

/// Of the eager or TorchScript module that is running on this thread.
std::string module_path();

}  // namespace memplan::python
