#pragma once

namespace memplan::detail {

/// For a thread that is about to wait. If it is Python's, this lets other threads run meanwhile,
/// and lets signal handlers run. In any other program it does nothing.
class PythonPause {
 public:
  PythonPause();
  PythonPause(const PythonPause&) = delete;
  PythonPause& operator=(const PythonPause&) = delete;
  ~PythonPause();

  /// True if a handler raised an exception, as Ctrl-C does. Python raises it once it is back.
  bool is_interrupted() const;

 private:
  bool handles_signals_ = false;
  void* released_ = nullptr;  // The thread's state, if it held the GIL.
};

}  // namespace memplan::detail
