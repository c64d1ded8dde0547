// While a run is traced, a profile function follows its thread's calls of eager modules. An
// allocation can then read the name without the GIL, and replay pays nothing.

#include <memory>
#include <unordered_map>
#include <vector>

#include "binding.h"
#include "memplan/bindings.h"
#include "memplan/hooks.h"

namespace memplan::python {
namespace {

// About a tenth of a second. A run with more is doing something else, such as compiling.
constexpr int max_events = 1'000'000;

/// The calls of modules that are under way on one thread, and the path of each module in its model.
/// It only compares the addresses that it keeps.
class ModuleCalls {
 public:
  void name_all(py::handle module, const std::string& path) {
    if (!paths_.try_emplace(module.ptr(), path).second) return;
    if (PyObject_TypeCheck(module.ptr(), known.module_type) == 0) return;
    const py::object children = module.attr("__dict__").attr("get")("_modules", py::dict());
    for (const py::handle item : py::list(children.attr("items")())) {
      const auto [name, child] = item.cast<std::pair<std::string, py::object>>();
      name_all(child, path.empty() ? name : std::string(path).append(".").append(name));
    }
  }

  /// False once it has seen enough.
  bool note(PyFrameObject* frame, int event) {
    if (event == PyTrace_CALL) {
      const auto code =
          py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
      if (code.ptr() == known.module_call_code) enter(frame);
    } else if (event == PyTrace_RETURN && !stack_.empty() && stack_.back().first == frame) {
      stack_.pop_back();
    }
    return ++events_ < max_events;
  }

  std::string current_path() const { return stack_.empty() ? "" : *stack_.back().second; }

 private:
  // A module that no root holds goes by the name of its caller.
  void enter(PyFrameObject* frame) {
    const py::object module =
        py::handle(reinterpret_cast<PyObject*>(frame)).attr("f_locals")["self"];
    name_all(module, current_path());
    stack_.emplace_back(frame, &paths_.at(module.ptr()));
  }

  std::unordered_map<const PyObject*, std::string> paths_;
  std::vector<std::pair<const PyFrameObject*, const std::string*>> stack_;
  int events_ = 0;
};

thread_local std::unique_ptr<ModuleCalls> module_calls;

int on_event(PyObject* /*unused*/, PyFrameObject* frame, int event, PyObject* /*unused*/) {
  try {
    // Another thread may have closed the run.
    if (detail::thread_has_run() && module_calls->note(frame, event)) return 0;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only names are lost.
  }
  stop_naming_modules();
  return 0;
}

}  // namespace

// The profile function has no object, so sys.getprofile() gives None as it would without memplan.
void start_naming_modules(py::handle root) try {
  if (PyThreadState_Get()->c_profilefunc != nullptr) return;
  auto calls = std::make_unique<ModuleCalls>();
  calls->name_all(root, "");
  module_calls = std::move(calls);
  PyEval_SetProfile(on_event, nullptr);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only names are lost.
}

void stop_naming_modules() {
  if (PyThreadState_Get()->c_profilefunc == on_event) PyEval_SetProfile(nullptr, nullptr);
  module_calls.reset();
}

std::string module_path() {
  const std::string eager = module_calls ? module_calls->current_path() : "";
  const std::string script = detail::script_module_path();
  return eager.empty() || script.empty() ? eager + script : eager + '.' + script;
}

}  // namespace memplan::python
