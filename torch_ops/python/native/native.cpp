// The module memplan._native, which is the one way in which Python reaches the library.

#include "binding.h"
#include "memplan/hooks.h"
#include "memplan/memory_limit_error.h"
#include "memplan/metrics.h"

namespace memplan::python {
namespace {

// A path in a message need not be UTF-8.
void set_error(py::handle type, const std::string& text) {
  const auto message = py::reinterpret_steal<py::object>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  if (message) PyErr_SetObject(type.ptr(), message.ptr());
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 sets the signature.
void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const MemoryLimitError& error) {
    set_error(refusal_type(), error.what());
  } catch (const Error& error) {
    // If a signal ended a wait, its handler's exception is pending.
    if (Py_MakePendingCalls() == 0) set_error(PyExc_RuntimeError, error.what());
  }
}

PyTypeObject* find_type(const char* module, const char* name) {
  py::object type = py::module_::import(module).attr(name);
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

void fill(py::module_& module) {
  py::object call_code =
      py::module_::import("torch.nn").attr("Module").attr("_call_impl").attr("__code__");
  known = {.tensor_type = find_type("torch", "Tensor"),
           .module_type = find_type("torch.nn", "Module"),
           .mapping_type = find_type("collections.abc", "Mapping"),
           .module_call_code = call_code.release().ptr()};
  py::register_local_exception_translator(translate);
  bind_memory(module);
  bind_batches(module);
  bind_requests(module);
  bind_runs(module);
  module.def("prometheus_metrics", prometheus_metrics, py::call_guard<WithoutGil>());
  module.def("park", detail::park_background_thread);
  detail::set_module_namer(module_path);
  let_python_run_during_waits();
}

}  // namespace

py::object refusal_type() {
  return py::module_::import("memplan._errors").attr("MemoryLimitError");
}

}  // namespace memplan::python

// Every pybind11 that builds for a Python without the GIL has the option. Older ones lack it.
#ifdef Py_GIL_DISABLED
PYBIND11_MODULE(_native, module, pybind11::mod_gil_not_used()) {
#else
PYBIND11_MODULE(_native, module) {
#endif
  memplan::python::fill(module);
}
