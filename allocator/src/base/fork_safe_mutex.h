#pragma once

#include <functional>
#include <mutex>

namespace memplan::detail {

/// A mutex that fork() holds, so a child finds it free and its data whole.
/// No thread may hold two of these at once: fork() takes them in any order.
class ForkSafeMutex : public std::mutex {
 public:
  /// `in_child` runs in a new child process, while the mutex is still held.
  explicit ForkSafeMutex(std::function<void()> in_child = nullptr);
  ~ForkSafeMutex();

 private:
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  std::function<void()> in_child_;
  ForkSafeMutex* previous_ = nullptr;
  ForkSafeMutex* next_ = nullptr;
};

using Lock = std::unique_lock<std::mutex>;

/// Lets go of a lock for a scope, so that no other thread waits for what happens in it.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace memplan::detail
