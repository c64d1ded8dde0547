// What Python does for each run.

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>

#include "binding.h"
#include "memplan/bindings.h"
#include "memplan/hooks.h"

namespace memplan::python {
namespace {

// How many calls of models have opened a run on this thread, and have not returned. Deeper ones are
// served by the run around them, so that they cost no frames of Python's stack.
constinit thread_local int open_model_calls = 0;
constexpr int max_model_calls = 8;

// Asking Python would cost each call more than opening its run does. Whatever captures a program
// first switches on one of these two keys.
bool is_capturing() {
  const c10::DispatchKeySet keys({c10::DispatchKey::Tracer, c10::DispatchKey::Python});
  return c10::impl::tls_local_dispatch_key_set().included_.has_any(keys) &&
         py::module_::import("memplan._capture").attr("is_capturing")().cast<bool>();
}

std::shared_ptr<ModelMemory> detected_memory_of(py::handle model) {
  return detail::detected_memory(model.ptr(), [&] {
    const py::object name = py::module_::import("memplan._memory").attr("class_name_of");
    return name(model).cast<std::string>() + ".forward";
  });
}

/// A run as a context manager. It opens when it is entered, which can happen only once.
class RunContext {
 public:
  /// With None for `memory`, it takes the one that exec keeps for `model`. That is None for a run
  /// that is no call of a model. A call that is being captured opens no run.
  RunContext(py::object memory, py::tuple positional, py::dict named, py::object model)
      : call_{std::move(memory), std::move(positional), std::move(named), std::move(model)} {}
  RunContext(const RunContext&) = delete;
  RunContext& operator=(const RunContext&) = delete;
  ~RunContext() { run_.discard(); }  // Dropped while open, so its request did not finish.

  void enter() {
    if (was_entered_.exchange(true)) throw Error("a run can be entered only once");
    const Call call = std::move(call_);  // So that the run does not keep the inputs alive.
    if (!call.model.is_none() && is_capturing()) return;
    limit_arrays();
    const bool is_within_traced_run = detail::run_is_traced();
    Run run = memory_of(call)->run(as_inputs(call.positional, call.named));
    names_modules_ = !is_within_traced_run && detail::run_is_traced();
    if (names_modules_) start_naming_modules(call.model);
    is_model_call_ = !call.model.is_none();
    if (is_model_call_) ++open_model_calls;
    run_ = std::move(run);
  }

  void exit(py::handle /*type*/, py::handle error, py::handle /*traceback*/) {
    if (std::exchange(is_model_call_, false)) --open_model_calls;
    if (std::exchange(names_modules_, false)) stop_naming_modules();
    if (error.is_none()) return run_.close();
    run_.discard();
    py::module_::import("memplan._errors").attr("raise_if_refusal")(error);
  }

  std::unique_ptr<RunContext> copy() const {
    if (was_entered_) throw Error("a run can be entered only once");
    return std::make_unique<RunContext>(call_.memory, call_.positional, call_.named, call_.model);
  }

 private:
  struct Call {
    py::object memory;
    py::tuple positional;
    py::dict named;
    py::object model;
  };

  static std::shared_ptr<ModelMemory> memory_of(const Call& call) {
    return call.memory.is_none() ? detected_memory_of(call.model)
                                 : call.memory.cast<std::shared_ptr<ModelMemory>>();
  }

  Call call_;
  std::atomic<bool> was_entered_ = false;
  Run run_;
  bool names_modules_ = false;
  bool is_model_call_ = false;
};

}  // namespace

void bind_runs(py::module_& module) {
  py::class_<RunContext>(module, "Run", py::module_local())
      .def(py::init<py::object, py::tuple, py::dict, py::object>())
      .def("__enter__", &RunContext::enter)
      .def("__exit__", &RunContext::exit)
      .def("_copy", &RunContext::copy);
  module.def("is_nested_deeply", [] { return open_model_calls >= max_model_calls; });
  module.def("has_run", detail::thread_has_run);
  module.def("detect_runs", detail::detect_runs);
  module.def("detected_memory", detected_memory_of);
  module.def("forget", [](std::uintptr_t identity) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the model has gone, and only its id() is left.
    detail::forget_detected(reinterpret_cast<const void*>(identity));
  });
}

}  // namespace memplan::python
