#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <stdexcept>

namespace memplan::detail {

/// A mutex that fork() holds, so a child finds it free and its data whole.
/// No thread may hold two of these at once: fork() takes them in any order.
///
/// It wakes all its waiters at once. std::mutex wakes one, which wakes the next when it gets a
/// core. With many more threads than cores, the last in that chain waits for many time slices of
/// each.
class ForkSafeMutex {
 public:
  /// Marks work that leaves the guarded data half changed while it lets go of the mutex, so that
  /// fork() waits for it. It is made and destroyed with the mutex held, and takes no other.
  class UnlockedOperation {
   public:
    explicit UnlockedOperation(ForkSafeMutex& mutex) : mutex_(mutex) { ++mutex_.operations_; }
    UnlockedOperation(const UnlockedOperation&) = delete;
    UnlockedOperation& operator=(const UnlockedOperation&) = delete;
    ~UnlockedOperation() { --mutex_.operations_; }

   private:
    ForkSafeMutex& mutex_;
  };

  ForkSafeMutex() : ForkSafeMutex(nullptr) {}

  /// `in_child` runs in a new child process, while the mutex is still held. Another thread may have
  /// been making or destroying the owner when the process forked. So the mutex must be the owner's
  /// last member, which exists only while all the others do. If it is not, this throws.
  template <class Owner>
  ForkSafeMutex(const Owner* owner, std::function<void()> in_child)
      : ForkSafeMutex(std::move(in_child)) {
    const auto end_of = [](auto* object) { return reinterpret_cast<std::uintptr_t>(object + 1); };
    if (end_of(owner) - end_of(this) >= alignof(Owner)) {
      throw std::logic_error("a ForkSafeMutex with a handler must be its owner's last member");
    }
  }
  ~ForkSafeMutex();

  // Acquire and release, as any mutex.
  bool try_lock() {
    int expected = unlocked;
    return state_.compare_exchange_strong(expected, locked, std::memory_order_acquire);
  }
  void lock() {
    if (!try_lock()) wait_and_lock();
  }
  void unlock() {
    if (state_.exchange(unlocked, std::memory_order_release) == awaited) wake_all();
  }

  /// With the mutex held, lets go of it until no operation is under way, or for about a second.
  void wait_for_unlocked_operations() { wait_for_unlocked_operations(operations_); }
  /// The same for those of one kind, which the caller counts under the mutex.
  void wait_for_unlocked_operations(const int& count);

  /// If set, fork() runs these with the mutex held: before it forks, and afterwards in the parent.
  std::function<void()> before;
  std::function<void()> in_parent;

 private:
  enum State : int { unlocked, locked, awaited };

  explicit ForkSafeMutex(std::function<void()> in_child);

  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  static void unlock_all();

  void wait_and_lock();
  void wake_all();

  std::atomic<int> state_{unlocked};
  int operations_ = 0;
  std::function<void()> in_child_;
  ForkSafeMutex* previous_ = nullptr;
  ForkSafeMutex* next_ = nullptr;
};

using Lock = std::unique_lock<ForkSafeMutex>;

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
