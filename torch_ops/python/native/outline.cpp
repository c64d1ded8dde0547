#include "outline.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/Dict.h>
#include <ATen/core/List.h>
#include <ATen/core/jit_type.h>

#include <algorithm>
#include <span>

#include "memplan/torch_compat.h"

namespace memplan::python {
namespace {

using Values = std::vector<c10::IValue>;

// As in the allocator, which reads no further and knows an object by this first item.
constexpr int max_depth = 8;
constexpr int max_containers = 4096;
constexpr const char* object_marker = "memplan.object";

// An object may lead to all of a program's data. A key-value cache of 100 layers stays within this.
constexpr std::size_t max_values_in_object = 2000;

// So that subclasses and modes do not see a tensor's address being read.
class WithoutTorchFunctions {
#if MEMPLAN_HAS_TORCH_FUNCTION_STATES
 public:
  WithoutTorchFunctions() { State::set_disabled_state(at::impl::ALL_DISABLED); }
  ~WithoutTorchFunctions() { State::set_disabled_state(before_); }

 private:
  using State = at::impl::PythonTorchFunctionTLS;
  const at::impl::TorchFunctionDisabledState before_ = State::get_disabled_state();
#endif
};

bool is_tensor(PyObject* value) {
  return PyObject_TypeCheck(value, known.tensor_type) != 0;
}

bool is_sequence(PyObject* value) {
  return PyList_Check(value) || PyTuple_Check(value);
}

// What these hold is the program, not the request.
bool is_opaque(PyObject* value) {
  return PyLong_Check(value) || PyUnicode_Check(value) || PyFloat_Check(value) ||
         PyFunction_Check(value) || PyMethod_Check(value) || PyType_Check(value) ||
         PyModule_Check(value) || PyObject_TypeCheck(value, known.module_type);
}

c10::IValue tensor_of(PyObject* value) {
  const Owned address = checked(PyObject_GetAttr(value, known.cdata));
  auto* const tensor = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address.get()));
  if (tensor == nullptr) throw PythonError();
  return at::TensorBase(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
}

void queue_values(PyObject* dict, std::vector<Owned>& queue) {
  PyObject* item = nullptr;
  for (Py_ssize_t place = 0;
       queue.size() < max_values_in_object && PyDict_Next(dict, &place, nullptr, &item) != 0;) {
    queue.push_back(hold(item));
  }
}

void queue_dataclass_fields(PyObject* value, std::vector<Owned>& queue) {
  auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(value));
  const Owned fields = if_any(PyObject_GetAttrString(type, "__dataclass_fields__"));
  if (!fields || !PyDict_Check(fields.get())) return;
  PyObject* name = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(fields.get(), &place, &name, nullptr) != 0;) {
    if (Owned part = if_any(PyObject_GetAttr(value, name))) queue.push_back(std::move(part));
  }
}

void queue_parts(PyObject* value, std::vector<Owned>& queue) {
  if (is_sequence(value)) {
    for (Py_ssize_t index = 0;
         index < PySequence_Fast_GET_SIZE(value) && queue.size() < max_values_in_object; ++index) {
      queue.push_back(hold(PySequence_Fast_GET_ITEM(value, index)));
    }
  } else if (PyDict_Check(value)) {
    queue_values(value, queue);
  } else if (Py_TYPE(value)->tp_dictoffset != 0) {
    if (const Owned dict = if_any(PyObject_GenericGetDict(value, nullptr))) {
      queue_values(dict.get(), queue);
    }
  } else if (PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) != 0) {
    queue_dataclass_fields(value, queue);
  }
}

// Breadth first.
c10::IValue outline_object(PyObject* root) {
  Values parts;
  std::vector<Owned> queue;
  std::vector<PyObject*> opened;
  queue.push_back(hold(root));
  for (std::size_t next = 0; next < queue.size(); ++next) {
    PyObject* const value = queue[next].get();
    if (value == Py_None || is_opaque(value)) continue;
    if (is_tensor(value)) {
      if (parts.empty()) parts.emplace_back(object_marker);
      parts.push_back(tensor_of(value));
    } else if (queue.size() < max_values_in_object && std::ranges::count(opened, value) == 0) {
      opened.push_back(value);
      queue_parts(value, queue);
    }
  }
  return parts.empty() ? c10::IValue(0) : c10::ivalue::Tuple::create(std::move(parts));
}

// Null for any other value, and for a mapping that fails: the model may never read it.
Owned values_of_mapping(PyObject* value) {
  const bool is_mapping = PyDict_Check(value) || PyObject_IsInstance(value, known.mapping_type) > 0;
  PyObject* const values = is_mapping ? PyMapping_Values(value) : nullptr;
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) {
    throw PythonError();
  }
  return if_any(values);
}

class Outliner {
 public:
  // A list may change while the code of a mapping in it runs.
  void add_items(PyObject* sequence, int depth, Values& parts) {
    parts.reserve(parts.size() + PySequence_Fast_GET_SIZE(sequence));
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(sequence); ++index) {
      parts.push_back(of(hold(PySequence_Fast_GET_ITEM(sequence, index)).get(), depth));
    }
  }

 private:
  c10::IValue of(PyObject* value, int depth) {
    if (PyBool_Check(value)) return value == Py_True;
    if (is_tensor(value)) return tensor_of(value);
    if (value == Py_None || depth > max_depth) return {};
    if (is_opaque(value)) return 0;
    if (--containers_left_ < 0) return {};
    if (is_sequence(value)) return of_sequence(value, depth);
    const Owned values = values_of_mapping(value);
    return values ? of_mapping(values.get(), depth) : outline_object(value);
  }

  c10::IValue of_mapping(PyObject* values, int depth) {
    Values parts;
    add_items(values, depth + 1, parts);
    if (parts.empty() || !std::ranges::all_of(parts, &c10::IValue::isTensor)) {
      return c10::ivalue::Tuple::create(std::move(parts));
    }
    c10::impl::GenericDict dict(c10::IntType::get(), c10::TensorType::get());
    for (c10::IValue& part : parts) dict.insert(std::ssize(dict), std::move(part));
    return dict;
  }

  // TorchScript's lists have one type of item.
  c10::IValue of_sequence(PyObject* sequence, int depth) {
    Values parts;
    add_items(sequence, depth + 1, parts);
    const std::span items(PySequence_Fast_ITEMS(sequence), PySequence_Fast_GET_SIZE(sequence));
    const auto is_plain_tensor = [](PyObject* item) { return Py_IS_TYPE(item, known.tensor_type); };
    if (!PyList_Check(sequence) || parts.empty() ||
        !(std::ranges::all_of(parts, &c10::IValue::isInt) ||
          std::ranges::all_of(items, is_plain_tensor))) {
      return c10::ivalue::Tuple::create(std::move(parts));
    }
    c10::impl::GenericList list(c10::AnyType::get());
    list.reserve(parts.size());
    for (c10::IValue& part : parts) list.push_back(std::move(part));
    return list;
  }

  int containers_left_ = max_containers;
};

}  // namespace

Values outline(PyObject* inputs, PyObject* named) {
  [[maybe_unused]] const WithoutTorchFunctions quietly;
  Outliner outliner;
  Values parts;
  outliner.add_items(inputs, 1, parts);
  if (PyDict_GET_SIZE(named) > 0) outliner.add_items(checked(PyDict_Values(named)).get(), 1, parts);
  return parts;
}

}  // namespace memplan::python
