// The __getattribute__ of a class that has an enabled instance. It is not written in Python, which
// would slow down every attribute, and which torch.compile would trace.

#include <array>

#include "binding.h"

namespace memplan::python {
namespace {

// Deeper calls are served by the run around them, so that they cost no frames of Python's stack.
constexpr int max_model_calls = 8;

// Both are set when the package is imported, and never let go of.
PyObject* redirected_names = nullptr;
PyObject* redirect = nullptr;

// A subclass may bring another __getattribute__ into the order of bases, after the owner's.
PyObject* plain_attribute(PyObject* self, PyTypeObject* owner, PyObject* name) {
  if (Py_TYPE(self) == owner) return PyObject_GenericGetAttr(self, name);
  const auto bases = py::reinterpret_steal<py::object>(PyObject_CallFunctionObjArgs(
      reinterpret_cast<PyObject*>(&PySuper_Type), owner, self, nullptr));
  return bases ? PyObject_CallMethod(bases.ptr(), "__getattribute__", "(O)", name) : nullptr;
}

// pybind11 would turn each missing attribute, and so each parameter, into a C++ exception.
PyObject* get_attribute(PyObject* self, PyTypeObject* owner, PyObject* const* arguments,
                        Py_ssize_t count, PyObject* keywords) {
  if (count != 1 || keywords != nullptr || !PyUnicode_Check(arguments[0])) {
    return PyErr_Format(PyExc_TypeError, "__getattribute__ takes one name");
  }
  PyObject* const name = arguments[0];
  const bool is_redirected = PyUnicode_CheckExact(name) &&
                             PySet_Contains(redirected_names, name) > 0 &&
                             open_model_calls < max_model_calls;
  PyObject* const found = plain_attribute(self, owner, name);
  if (!is_redirected) return found;
  if (found == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) return nullptr;
    PyErr_Clear();
  }
  PyObject* const globals = PyEval_GetGlobals();  // Null if C code asks.
  const std::array call = {self, name, globals != nullptr ? globals : PyEval_GetBuiltins(), found};
  PyObject* const result =
      PyObject_Vectorcall(redirect, call.data(), found != nullptr ? 4 : 3, nullptr);
  Py_XDECREF(found);
  return result;
}

py::object make_getattribute(const py::type& owner) {
  static PyMethodDef method = {
      "__getattribute__",
      // NOLINTNEXTLINE(bugprone-casting-through-void): CPython's own way to store a method.
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(get_attribute)),
      METH_METHOD | METH_FASTCALL | METH_KEYWORDS, nullptr};
  PyObject* const made = PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(owner.ptr()), &method);
  if (made == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

}  // namespace

void bind_attributes(py::module_& module) {
  module.def("make_getattribute", make_getattribute);
  module.def("set_redirect", [](py::set names, py::function function) {
    redirected_names = names.release().ptr();
    redirect = function.release().ptr();
  });
}

}  // namespace memplan::python
