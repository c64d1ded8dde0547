#include <sys/syscall.h>
#include <torch/csrc/Exceptions.h>
#include <unistd.h>

#include <array>

#include "binding.h"
#include "memplan/hooks.h"

namespace memplan::python {
namespace {

// Only the main thread uses it.
std::array<PyObject*, 3> postponed_exception;

int raise_postponed(void* /*unused*/) {
  PyErr_Restore(postponed_exception[0], postponed_exception[1], postponed_exception[2]);
  return -1;
}

// A wait may begin inside an operator, for which LibTorch has already let go of the GIL.
void* release_gil() {
  const PyThreadState* const own = state_of_this_thread();
  return own != nullptr && own == _PyThreadState_UncheckedGet() ? PyEval_SaveThread() : nullptr;
}

// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which frames
// that cannot throw would turn into an abort. So the thread sleeps until the process ends.
void take_gil(void* state) {
  try {
    PyEval_RestoreThread(static_cast<PyThreadState*>(state));
  } catch (...) {
    while (true) pause();
  }
}

// LibTorch would replace an exception that was left set, so a pending call raises it afterwards.
bool run_signal_handlers() {
  if (state_of_this_thread() == nullptr || syscall(SYS_gettid) != getpid()) return false;
  const PyGILState_STATE state = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  if (has_raised) {
    auto& [type, value, traceback] = postponed_exception;
    PyErr_Fetch(&type, &value, &traceback);
    Py_AddPendingCall(raise_postponed, nullptr);
  }
  PyGILState_Release(state);
  return has_raised;
}

// LibTorch turns any other exception that leaves an operator into a plain RuntimeError. It asks
// this one for its type once it has the GIL again.
struct PythonRefusal final : torch::PyTorchError {
  explicit PythonRefusal(const MemoryLimitError& refusal) { msg = refusal.what(); }
  PyObject* python_type() override { return refusal_type().ptr(); }
};

void throw_as_python_error(const MemoryLimitError& refusal) {
  if (state_of_this_thread() != nullptr) throw PythonRefusal(refusal);
}

}  // namespace

PyThreadState* state_of_this_thread() {
  return Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
}

void let_python_run_during_waits() {
  static constexpr detail::HostHooks hooks = {release_gil, take_gil, run_signal_handlers,
                                              request_of_context, throw_as_python_error};
  detail::set_host_hooks(&hooks);
}

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() {
  take_gil(state_);
}

}  // namespace memplan::python
