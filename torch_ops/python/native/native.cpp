// memplan._native: what Python does for each request. _native.pyi describes it.

#include "memplan/bindings.h"
#include "memplan/hooks.h"
#include "module_names.h"
#include "outline.h"
#include "waiting.h"

namespace memplan::python {
namespace {

// Turns what C++ throws into Python's error.
PyObject* guarded(auto call) {
  const auto raise = [](PyObject* type, const std::string& text) {
    const Owned message(PyUnicode_DecodeUTF8(text.c_str(), std::ssize(text), "replace"));
    if (message) PyErr_SetObject(type, message.get());
  };
  try {
    return call();
  } catch (const PythonError&) {  // NOLINT(bugprone-empty-catch): it is set.
  } catch (const MemoryLimitError& error) {
    raise(known.limit_error, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    // If a signal ended a wait, its handler's exception is pending.
    if (Py_MakePendingCalls() == 0) raise(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

ModelMemory& memory_in(PyObject* holder) {
  const Owned address = checked(PyObject_GetAttr(holder, known.address));
  auto* const memory = static_cast<ModelMemory*>(PyLong_AsVoidPtr(address.get()));
  if (memory == nullptr) throw PythonError();
  return *memory;
}

struct RunObject {
  PyObject head;
  struct Fields {
    ~Fields() { run.discard(); }  // Dropped while open, so its request did not finish.

    Owned arguments;  // Until it is entered.
    Run run;
    bool names_modules = false;
  } fields;
};

RunObject::Fields& fields_of(PyObject* self) {
  return reinterpret_cast<RunObject*>(self)->fields;
}

PyObject* make_run(PyTypeObject* type, PyObject* arguments, PyObject* /*named*/) {
  if (PyTuple_GET_SIZE(arguments) != 4 || !PyTuple_Check(PyTuple_GET_ITEM(arguments, 1)) ||
      !PyDict_Check(PyTuple_GET_ITEM(arguments, 2))) {
    return PyErr_Format(PyExc_TypeError, "Run takes a memory, a tuple, a dict and a model");
  }
  PyObject* const self = type->tp_alloc(type, 0);
  if (self != nullptr) new (&fields_of(self)) RunObject::Fields{hold(arguments)};
  return self;
}

void destroy_run(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  fields_of(self).~Fields();
  type->tp_free(self);
  Py_DECREF(type);
}

Owned take_arguments(PyObject* self) {
  if (!fields_of(self).arguments) throw Error("a run can be entered only once");
  return std::move(fields_of(self).arguments);
}

PyObject* look_up(const char* module, std::initializer_list<const char*> path) {
  Owned object = checked(PyImport_ImportModule(module));
  for (const char* name : path) object = checked(PyObject_GetAttrString(object.get(), name));
  return object.release();
}

std::string name_of(PyObject* model) {
  const Owned function(look_up("memplan._memory", {"class_name_of"}));
  const Owned name = checked(PyObject_CallOneArg(function.get(), model));
  const char* const text = PyUnicode_AsUTF8(name.get());
  if (text == nullptr) throw PythonError();
  return text;
}

PyObject* enter_run(PyObject* self, PyObject* /*unused*/) {
  return guarded([&] {
    const Owned arguments = take_arguments(self);
    const auto argument = [&](int index) { return PyTuple_GET_ITEM(arguments.get(), index); };
    PyObject* const model = argument(3);
    const auto name = [&] { return name_of(model) + ".forward"; };
    const auto detected = argument(0) == Py_None ? detail::detected_memory(model, name) : nullptr;
    ModelMemory& memory = detected ? *detected : memory_in(argument(0));
    if (!memory.options().enabled) Py_RETURN_NONE;
    const bool is_within_traced_run = detail::run_is_traced();
    Run run = memory.run(outline(argument(1), argument(2)));
    fields_of(self).names_modules = !is_within_traced_run && detail::run_is_traced();
    if (fields_of(self).names_modules) start_naming_modules(model);
    fields_of(self).run = std::move(run);
    Py_RETURN_NONE;
  });
}

PyObject* exit_run(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  RunObject::Fields& fields = fields_of(self);
  if (std::exchange(fields.names_modules, false)) stop_naming_modules();
  if (count < 2 || arguments[1] == Py_None) {
    fields.run.close();
    Py_RETURN_NONE;
  }
  fields.run.discard();
  return PyObject_CallOneArg(known.raise_if_refusal, arguments[1]);
}

PyObject* copy_run(PyObject* self, PyObject* /*unused*/) {
  return guarded([&] {
    fields_of(self).arguments = take_arguments(self);
    return make_run(Py_TYPE(self), fields_of(self).arguments.get(), nullptr);
  });
}

PyObject* predict(PyObject* /*module*/, PyObject* arguments) {
  PyObject* memory = nullptr;
  PyObject* inputs = nullptr;
  PyObject* named = nullptr;
  if (PyArg_ParseTuple(arguments, "OO!O!", &memory, &PyTuple_Type, &inputs, &PyDict_Type, &named) ==
      0) {
    return nullptr;
  }
  return guarded([&] {
    const std::optional<std::uint64_t> bytes = memory_in(memory).predict(outline(inputs, named));
    return bytes ? PyLong_FromUnsignedLongLong(*bytes) : hold(Py_None).release();
  });
}

PyObject* has_run(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(detail::thread_has_run() ? 1 : 0);
}

PyObject* detect_runs(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] { return PyBool_FromLong(detail::detect_runs() ? 1 : 0); });
}

PyObject* forget(PyObject* /*module*/, PyObject* address) {
  return guarded([&] {
    detail::forget_detected(PyLong_AsVoidPtr(address));
    Py_RETURN_NONE;
  });
}

PyObject* park(PyObject* /*module*/, PyObject* /*unused*/) {
  return guarded([] {
    detail::park_background_thread();
    Py_RETURN_NONE;
  });
}

PyObject* make_module() {
  static PyMethodDef run_methods[] = {
      {"__enter__", enter_run, METH_NOARGS},
      {"__exit__", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(exit_run)),  // NOLINT
       METH_FASTCALL},
      {"_copy", copy_run, METH_NOARGS},
      {}};
  static PyType_Slot run_slots[] = {{Py_tp_new, reinterpret_cast<void*>(make_run)},
                                    {Py_tp_dealloc, reinterpret_cast<void*>(destroy_run)},
                                    {Py_tp_methods, run_methods},
                                    {}};
  static PyType_Spec run_type = {"memplan._native.Run", sizeof(RunObject), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, run_slots};
  static PyMethodDef functions[] = {{"predict", predict, METH_VARARGS},
                                    {"has_run", has_run, METH_NOARGS},
                                    {"detect_runs", detect_runs, METH_NOARGS},
                                    {"forget", forget, METH_O},
                                    {"park", park, METH_NOARGS},
                                    {}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "memplan._native", nullptr, -1,
                                   functions};

  known = {.tensor_type = reinterpret_cast<PyTypeObject*>(look_up("torch", {"Tensor"})),
           .module_type = reinterpret_cast<PyTypeObject*>(look_up("torch.nn", {"Module"})),
           .module_call_code = look_up("torch.nn", {"Module", "_call_impl", "__code__"}),
           .mapping_type = look_up("collections.abc", {"Mapping"}),
           .limit_error = look_up("memplan._errors", {"MemoryLimitError"}),
           .raise_if_refusal = look_up("memplan._errors", {"raise_if_refusal"}),
           .cdata = checked(PyUnicode_InternFromString("_cdata")).release(),
           .address = checked(PyUnicode_InternFromString("_address")).release()};
  Owned module = checked(PyModule_Create(&definition));
  if (PyModule_AddObjectRef(module.get(), "Run", checked(PyType_FromSpec(&run_type)).get()) != 0) {
    throw PythonError();
  }
  detail::set_module_namer(module_path);
  let_python_run_during_waits();
  return module.release();
}

}  // namespace
}  // namespace memplan::python

PyMODINIT_FUNC PyInit__native() {
  return memplan::python::guarded(memplan::python::make_module);
}
