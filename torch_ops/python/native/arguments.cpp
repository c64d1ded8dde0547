// Reads a call's Python arguments into its shape, which is the one that they would have in C++.
// It goes through the C API alone, so none of the user's code runs: no property, no __getitem__,
// no __hash__ and no __torch_function__.

#include <c10/util/SmallVector.h>
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "binding.h"

// Without a GIL, another thread may change a container while it is read.
#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

namespace memplan::python {
namespace {

using detail::ShapeBuilder;
using Objects = c10::SmallVector<py::object, 16>;

// Besides the builder's values, the reader looks at no more than this many: at the items of lists,
// to tell their kind, and at the parts of objects, to find tensors.
constexpr std::size_t max_looks = 65'536;
// An object may lead to all of a program's data. A key-value cache of 100 layers stays within this.
constexpr std::size_t max_looks_in_object = 2000;

py::object hold(PyObject* object) {
  return py::reinterpret_borrow<py::object>(object);
}

// Null where there is none, with no error left set.
py::object if_any(PyObject* result) {
  if (result == nullptr) PyErr_Clear();
  return py::reinterpret_steal<py::object>(result);
}

bool is_tensor(py::handle value) {
  return PyObject_TypeCheck(value.ptr(), known.tensor_type) != 0;
}

bool is_sequence(py::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

// What these hold is the program, not the request.
bool is_opaque(py::handle handle) {
  PyObject* const value = handle.ptr();
  return PyLong_Check(value) || PyUnicode_Check(value) || PyFloat_Check(value) ||
         PyFunction_Check(value) || PyMethod_Check(value) || PyType_Check(value) ||
         PyModule_Check(value) || PyObject_TypeCheck(value, known.module_type);
}

// Each of these appends to `parts` until it has `limit`.

void append_items(py::handle sequence, std::size_t limit, Objects& parts) {
  PyObject* const items = sequence.ptr();
  parts.reserve(std::min<std::size_t>(limit, parts.size() + PySequence_Fast_GET_SIZE(items)));
  Py_BEGIN_CRITICAL_SECTION(items);
  for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(items) && parts.size() < limit; ++at) {
    parts.push_back(hold(PySequence_Fast_GET_ITEM(items, at)));
  }
  Py_END_CRITICAL_SECTION();
}

void append_entries(py::handle dict, std::size_t limit, Objects& parts, bool wants_keys = false) {
  std::array<PyObject*, 2> entry = {};
  Py_BEGIN_CRITICAL_SECTION(dict.ptr());
  for (Py_ssize_t at = 0;
       parts.size() < limit && PyDict_Next(dict.ptr(), &at, entry.data(), &entry[1]) != 0;) {
    parts.push_back(hold(entry[wants_keys ? 0 : 1]));
  }
  Py_END_CRITICAL_SECTION();
}

// An OrderedDict has an order of its own, and hashes its keys to follow it.
void append_values_in_order(py::handle dict, std::size_t limit, Objects& parts) {
  Objects keys;
  if (PyODict_Check(dict.ptr())) append_entries(dict, limit, keys, true);
  const auto is_builtin = [](py::handle key) {
    return PyUnicode_CheckExact(key.ptr()) || PyLong_CheckExact(key.ptr());
  };
  if (keys.empty() || keys.size() == limit || !std::ranges::all_of(keys, is_builtin)) {
    return append_entries(dict, limit, parts);
  }
  const py::handle ordered_dict(reinterpret_cast<PyObject*>(&PyODict_Type));
  for (const py::handle value : ordered_dict.attr("values")(dict))
    parts.push_back(hold(value.ptr()));
}

py::object attributes_of(py::handle value) {
  if (Py_TYPE(value.ptr())->tp_dictoffset == 0) return {};
  return if_any(PyObject_GenericGetDict(value.ptr(), nullptr));
}

void append_dataclass_slots(py::handle value, std::size_t limit, Objects& parts) {
  PyTypeObject* const type = Py_TYPE(value.ptr());
  if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) == 0) return;
  const py::object fields = hold(_PyType_Lookup(type, py::str("__dataclass_fields__").ptr()));
  if (!fields || !PyDict_Check(fields.ptr())) return;
  Objects names;
  append_entries(fields, limit - parts.size(), names, true);
  for (const py::object& name : names) {
    const py::object slot = hold(_PyType_Lookup(type, name.ptr()));
    if (!slot || !Py_IS_TYPE(slot.ptr(), &PyMemberDescr_Type)) continue;
    py::object part = if_any(PyMemberDescr_Type.tp_descr_get(slot.ptr(), value.ptr(), nullptr));
    if (part) parts.push_back(std::move(part));
  }
}

void append_parts(py::handle value, std::size_t limit, Objects& parts) {
  if (is_sequence(value)) {
    append_items(value, limit, parts);
  } else if (PyDict_Check(value.ptr())) {
    append_entries(value, limit, parts);
  } else if (const py::object attributes = attributes_of(value)) {
    append_entries(attributes, limit, parts);
  } else {
    append_dataclass_slots(value, limit, parts);
  }
}

// The dict in which a mapping keeps its values: the first that it holds, as a UserDict does. Null
// for any other value.
py::object dict_behind(py::handle value) {
  if (PyDict_Check(value.ptr())) return hold(value.ptr());
  Objects parts;
  if (Py_IS_TYPE(value.ptr(), &PyDictProxy_Type)) {
    const auto append = [](PyObject* part, void* list) {
      static_cast<Objects*>(list)->push_back(hold(part));
      return 0;
    };
    PyDictProxy_Type.tp_traverse(value.ptr(), append, &parts);
  } else if (PyObject_TypeCheck(value.ptr(), known.mapping_type) != 0) {
    constexpr std::size_t max_attributes = 16;
    append_parts(value, max_attributes, parts);
  }
  const auto* const dict =
      std::ranges::find_if(parts, [](py::handle part) { return PyDict_Check(part.ptr()); });
  return dict != parts.end() ? *dict : py::object();
}

/// Reads the arguments of one call. Saved plans hold a digest of what it tells the builder, so the
/// way in which it reads a value never changes.
class ArgumentReader {
 public:
  explicit ArgumentReader(ShapeBuilder& builder) : builder_(builder) {}

  void read_all(const Objects& values, int depth) {
    for (const py::object& value : values) {
      if (!builder_.take_value()) return;
      read(value, depth);
    }
  }

 private:
  void read(py::handle value, int depth) {
    if (is_tensor(value)) {
      add_tensor(value);
    } else if (PyBool_Check(value.ptr())) {
      builder_.add_flag(value.ptr() == Py_True);
    } else if (value.is_none() || depth == ShapeBuilder::max_depth) {
      builder_.add_none();
    } else if (is_opaque(value)) {
      builder_.add_unread();
      if (depth == 0) note_if_number(value.ptr());
    } else if (is_sequence(value)) {
      read_sequence(value, depth);
    } else if (const py::object dict = dict_behind(value)) {
      read_dict(dict, depth);
    } else {
      read_object(value);
    }
  }

  void add_tensor(py::handle tensor) {
    builder_.add_tensor(*THPVariable_Unpack(tensor.ptr()).unsafeGetTensorImpl());
  }

  void note_if_number(PyObject* value) {
    if (PyFloat_Check(value)) builder_.note_number(PyFloat_AS_DOUBLE(value));
    if (!PyLong_Check(value)) return;
    int overflow = 0;
    const auto number = static_cast<double>(PyLong_AsLongLongAndOverflow(value, &overflow));
    builder_.note_number(overflow != 0 ? overflow * HUGE_VAL : number);
  }

  // As in TorchScript, a list has one type of item. Any other is a tuple.
  void read_sequence(py::handle sequence, int depth) {
    const bool is_list = PyList_Check(sequence.ptr());
    const std::size_t length = PySequence_Fast_GET_SIZE(sequence.ptr());
    if (is_list && depth + 1 < ShapeBuilder::max_depth && holds_data(sequence)) {
      return builder_.add_data_list(length);
    }
    Objects items;
    append_items(sequence, builder_.values_left(), items);
    const auto is_plain = [](py::handle item) { return Py_IS_TYPE(item.ptr(), known.tensor_type); };
    if (is_list && !items.empty() && std::ranges::all_of(items, is_plain)) {
      builder_.begin_list(length);
    } else {
      builder_.begin_tuple();
    }
    read_all(items, depth + 1);
  }

  // A long list is judged by its first items, and by its very first once the looks are spent.
  bool holds_data(py::handle list) {
    const auto is_data = [this](py::handle item) {
      if (item.is_none() || PyBool_Check(item.ptr()) || is_tensor(item)) return false;
      return is_opaque(item) ||
             (!is_sequence(item) && !dict_behind(item) && tensors_in(item).empty());
    };
    Objects items;
    append_items(list, std::clamp<std::size_t>(looks_left_, 1, ShapeBuilder::max_values), items);
    spend_looks(items.size());
    return !items.empty() && std::ranges::all_of(items, is_data);
  }

  void read_dict(py::handle dict, int depth) {
    Objects values;
    append_values_in_order(dict, builder_.values_left(), values);
    if (!values.empty() && std::ranges::all_of(values, is_tensor)) {
      builder_.begin_dict();
    } else {
      builder_.begin_tuple();
    }
    read_all(values, depth + 1);
  }

  void read_object(py::handle object) {
    const Objects tensors = tensors_in(object);
    if (tensors.empty()) return builder_.add_unread();
    builder_.take_value();  // An object counts as two values in the digests that are saved.
    builder_.add_object([&] { read_all(tensors, 1); });
  }

  // Breadth first.
  Objects tensors_in(py::handle object) {
    const std::size_t limit = std::min(looks_left_, max_looks_in_object);
    Objects tensors;
    Objects queue = {hold(object.ptr())};
    c10::SmallVector<const PyObject*, 64> opened;  // Sorted.
    for (std::size_t next = 0; next < queue.size(); ++next) {
      const py::handle value = queue[next];
      if (is_tensor(value)) {
        tensors.push_back(queue[next]);
      } else if (queue.size() < limit && !value.is_none() && !is_opaque(value)) {
        const auto* const place = std::ranges::lower_bound(opened, value.ptr());
        if (place != opened.end() && *place == value.ptr()) continue;
        opened.insert(opened.begin() + (place - opened.begin()), value.ptr());
        append_parts(value, limit, queue);
      }
    }
    spend_looks(queue.size());
    return tensors;
  }

  void spend_looks(std::size_t count) { looks_left_ -= std::min(looks_left_, count); }

  ShapeBuilder& builder_;
  std::size_t looks_left_ = max_looks;
};

/// The arguments of a call, which the caller keeps alive.
class Arguments final : public detail::HostInputs {
 public:
  Arguments(py::handle positional, py::handle named) : positional_(positional), named_(named) {}

  void read(ShapeBuilder& builder) const override {
    Objects values;
    append_items(positional_, builder.values_left(), values);
    append_entries(named_, builder.values_left(), values);
    ArgumentReader(builder).read_all(values, 0);
  }

 private:
  py::handle positional_;
  py::handle named_;
};

}  // namespace

c10::IValue as_inputs(const py::tuple& positional, const py::dict& named) {
  return c10::IValue::make_capsule(c10::make_intrusive<Arguments>(positional, named));
}

}  // namespace memplan::python
