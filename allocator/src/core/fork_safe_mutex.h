#pragma once

#include <mutex>

namespace memplan::detail {

/// A mutex that fork() holds, so a child finds it free and its data whole.
/// No thread may hold two of these at once: fork() takes them in any order.
class ForkSafeMutex : public std::mutex {
 public:
  /// `in_child` runs in a new child process, while the mutex is still held.
  explicit ForkSafeMutex(void (*in_child)() = nullptr);
  ~ForkSafeMutex();

 private:
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  void (*in_child_)();
  ForkSafeMutex* previous_ = nullptr;
  ForkSafeMutex* next_ = nullptr;
};

}  // namespace memplan::detail
