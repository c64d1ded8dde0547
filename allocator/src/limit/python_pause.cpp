#include "limit/python_pause.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>

// Weak, so that they are null in a program without Python, and nothing links to it.
// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
#pragma GCC visibility push(default)
extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] int Py_AddPendingCall(int (*call)(void*), void* argument);
[[gnu::weak]] void* PyGILState_GetThisThreadState();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int state);
[[gnu::weak]] void* PyThreadState_GetUnchecked();   // From 3.13.
[[gnu::weak]] void* _PyThreadState_UncheckedGet();  // Before it.
[[gnu::weak]] void* PyEval_SaveThread();
[[gnu::weak]] void PyEval_RestoreThread(void* state);
[[gnu::weak]] int PyErr_CheckSignals();
[[gnu::weak]] void PyErr_Fetch(void** type, void** value, void** traceback);
[[gnu::weak]] void PyErr_Restore(void* type, void* value, void* traceback);
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace memplan::detail {
namespace {

// Only the main thread uses it, with the GIL.
std::array<void*, 3> postponed_exception;

int raise_postponed(void* /*unused*/) {
  PyErr_Restore(postponed_exception[0], postponed_exception[1], postponed_exception[2]);
  return -1;
}

// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which frames
// that cannot throw would turn into an abort. So the thread sleeps until the process ends.
void take_gil(auto take) {
  try {
    take();
  } catch (...) {
    while (true) pause();
  }
}

}  // namespace

PythonPause::PythonPause() {
  if (Py_IsInitialized == nullptr || Py_IsInitialized() == 0) return;
  void* const own = PyGILState_GetThisThreadState();
  if (own == nullptr) return;
  handles_signals_ = syscall(SYS_gettid) == getpid();
  const auto holder = PyThreadState_GetUnchecked != nullptr ? PyThreadState_GetUnchecked
                                                            : _PyThreadState_UncheckedGet;
  if (holder != nullptr && holder() == own) released_ = PyEval_SaveThread();
}

PythonPause::~PythonPause() {
  if (released_ != nullptr) take_gil([this] { PyEval_RestoreThread(released_); });
}

// LibTorch would replace an exception that was left set, so a pending call raises it afterwards.
bool PythonPause::is_interrupted() const {
  if (!handles_signals_) return false;
  const int state = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  if (has_raised) {
    auto& [type, value, traceback] = postponed_exception;
    PyErr_Fetch(&type, &value, &traceback);
    Py_AddPendingCall(raise_postponed, nullptr);
  }
  PyGILState_Release(state);
  return has_raised;
}

}  // namespace memplan::detail
