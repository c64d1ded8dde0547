#pragma once

#include <Python.h>

#include <memory>

// Python's objects, as the extension holds them. All of it needs the GIL.

namespace memplan::python {

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline Owned hold(PyObject* object) {
  Py_INCREF(object);
  return Owned(object);
}

/// Python's error is already set.
struct PythonError {};

inline Owned checked(PyObject* result) {
  if (result == nullptr) throw PythonError();
  return Owned(result);
}

/// Null where there is none, with no error left set.
inline Owned if_any(PyObject* result) {
  if (result == nullptr) PyErr_Clear();
  return Owned(result);
}

/// What the extension looks up once, and never lets go of.
struct Known {
  PyTypeObject* tensor_type;
  PyTypeObject* module_type;
  PyObject* module_call_code;
  PyObject* mapping_type;
  PyObject* limit_error;
  PyObject* raise_if_refusal;
  // Names of attributes.
  PyObject* cdata;
  PyObject* address;
};
inline Known known;

}  // namespace memplan::python
