#pragma once

// What the files of memplan._native share. _native.pyi describes the module.

#include <pybind11/pybind11.h>

#include <string>

#include "memplan/hooks.h"
#include "memplan/inputs.h"

namespace memplan::python {

namespace py = pybind11;

/// What the module looks up once, when it is imported, and never lets go of.
struct Known {
  PyTypeObject* tensor_type;
  PyTypeObject* module_type;
  PyTypeObject* mapping_type;
  PyObject* module_call_code;
};
inline Known known;

// Each adds its part of the module.
void bind_batches(py::module_& module);
void bind_memory(py::module_& module);
void bind_requests(py::module_& module);
void bind_runs(py::module_& module);

/// A call's arguments, to be passed as the only item of Inputs while this thread is in Python.
c10::IValue as_inputs(const py::tuple& positional, const py::dict& named);

/// While a run is traced, these follow its thread's calls of eager modules. `root` may be None.
/// Nothing is followed if the thread has a profiler.
void start_naming_modules(py::handle root);
void stop_naming_modules();
/// Of the eager or TorchScript module that is running on this thread. It needs no GIL.
std::string module_path();

/// From now on, a thread that waits inside memplan lets go of the GIL, and Ctrl-C ends its wait.
void let_python_run_during_waits();

/// The request in the calling thread's context, or null. It needs no GIL.
std::shared_ptr<detail::RequestState> request_of_context();

/// Under a limit, it covers the large NumPy arrays that the calling context makes from now on.
void limit_arrays();

/// memplan.MemoryLimitError.
py::object refusal_type();

/// Null on a thread that is not Python's.
PyThreadState* state_of_this_thread();

/// Lets go of the GIL while it lives. Unlike pybind11's, a daemon thread may hold one at exit.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

}  // namespace memplan::python
