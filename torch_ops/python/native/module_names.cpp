#include "module_names.h"

#include <frameobject.h>

#include <unordered_map>
#include <vector>

#include "memplan/bindings.h"
#include "memplan/hooks.h"

namespace memplan::python {
namespace {

// About a tenth of a second. A run with more is doing something else, such as compiling.
constexpr int max_events = 1'000'000;

constinit thread_local const std::string* eager_path = nullptr;

class Calls {
 public:
  ~Calls() {
    if (std::ranges::any_of(paths_, [](auto& entry) { return &entry.second == eager_path; })) {
      eager_path = nullptr;
    }
  }

  // The addresses are only compared.
  void name_all(PyObject* module, const std::string& path) {
    if (!paths_.try_emplace(module, path).second) return;
    const Owned attributes = if_any(PyObject_GenericGetDict(module, nullptr));
    PyObject* const children =
        attributes ? PyDict_GetItemString(attributes.get(), "_modules") : nullptr;
    if (children == nullptr || !PyDict_Check(children)) return;
    PyObject* name = nullptr;
    PyObject* child = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(children, &place, &name, &child) != 0;) {
      const char* const text = PyUnicode_AsUTF8(name);
      if (text == nullptr) PyErr_Clear();
      if (text != nullptr) name_all(child, path.empty() ? text : path + '.' + text);
    }
  }

  /// False once it has seen enough.
  bool note(PyFrameObject* frame, int event) {
    if (event == PyTrace_CALL) {
      const Owned code(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      if (code.get() == known.module_call_code) enter(frame);
    } else if (event == PyTrace_RETURN && !stack_.empty() && stack_.back().first == frame) {
      stack_.pop_back();
      eager_path = stack_.empty() ? nullptr : stack_.back().second;
    }
    return ++events_ < max_events;
  }

 private:
  // A module that no root holds goes by the name of its caller.
  void enter(PyFrameObject* frame) {
    const Owned locals =
        if_any(PyObject_GetAttrString(reinterpret_cast<PyObject*>(frame), "f_locals"));
    const Owned module = locals ? if_any(PyMapping_GetItemString(locals.get(), "self")) : nullptr;
    if (!module) return;
    name_all(module.get(), eager_path != nullptr ? *eager_path : "");
    eager_path = stack_.emplace_back(frame, &paths_.at(module.get())).second;
  }

  std::unordered_map<const PyObject*, std::string> paths_;
  std::vector<std::pair<const PyFrameObject*, const std::string*>> stack_;
  int events_ = 0;
};

Calls* calls_in(PyObject* capsule) {
  return static_cast<Calls*>(PyCapsule_GetPointer(capsule, nullptr));
}

int on_event(PyObject* capsule, PyFrameObject* frame, int event, PyObject* /*unused*/) {
  try {
    // Another thread may have closed the run.
    if (detail::thread_has_run() && calls_in(capsule)->note(frame, event)) return 0;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only names are lost.
  }
  stop_naming_modules();
  return 0;
}

}  // namespace

void start_naming_modules(PyObject* root) {
  if (PyThreadState_Get()->c_profilefunc != nullptr) return;
  auto calls = std::make_unique<Calls>();
  if (root != Py_None) calls->name_all(root, "");
  const Owned capsule =
      checked(PyCapsule_New(calls.get(), nullptr, [](PyObject* self) { delete calls_in(self); }));
  std::ignore = calls.release();
  PyEval_SetProfile(on_event, capsule.get());
}

void stop_naming_modules() {
  if (PyThreadState_Get()->c_profilefunc == on_event) PyEval_SetProfile(nullptr, nullptr);
}

std::string module_path() {
  std::string script = detail::script_module_path();
  if (eager_path == nullptr || eager_path->empty()) return script;
  return script.empty() ? *eager_path : *eager_path + '.' + script;
}

}  // namespace memplan::python
