#pragma once

namespace memplan::python {

/// From now on, a thread that waits inside memplan lets go of the GIL, and Ctrl-C ends its wait.
void let_python_run_during_waits();

}  // namespace memplan::python
