#pragma once

#include <ATen/core/ivalue.h>

#include <vector>

#include "objects.h"

namespace memplan::python {

/// A request's inputs, as values of the shape that they would have in C++. `named` is a dict.
/// No property of an object is called. Saved plans hold a digest of the result, so it never
/// changes.
std::vector<c10::IValue> outline(PyObject* inputs, PyObject* named);

}  // namespace memplan::python
