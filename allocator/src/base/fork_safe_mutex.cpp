#include "base/fork_safe_mutex.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <thread>

namespace memplan::detail {
namespace {

// A few microseconds, which is longer than a holder needs unless it has lost its core.
constexpr int spins_before_sleep = 4096;

// An unlocked operation is a few system calls at most. The wait has a limit because many threads
// could keep one or another under way for ever.
constexpr std::chrono::microseconds operation_poll_interval{100};
constexpr int max_operation_polls = 10'000;

constinit std::mutex list_mutex;
constinit ForkSafeMutex* first_mutex = nullptr;

}  // namespace

ForkSafeMutex::ForkSafeMutex(std::function<void()> in_child) : in_child_(std::move(in_child)) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  const std::lock_guard guard(list_mutex);
  next_ = first_mutex;
  if (next_ != nullptr) next_->previous_ = this;
  first_mutex = this;
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::lock_guard guard(list_mutex);
  (previous_ != nullptr ? previous_->next_ : first_mutex) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

void ForkSafeMutex::wait_and_lock() {
  for (int spins = 0; spins < spins_before_sleep; ++spins) {
    if (state_.load(std::memory_order_relaxed) == unlocked && try_lock()) return;
  }
  while (state_.exchange(awaited, std::memory_order_acquire) != unlocked) {
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, awaited, nullptr);
  }
}

// Not atomic::notify_all: the mutex may be destroyed by now, and only the kernel tolerates that.
void ForkSafeMutex::wake_all() {
  syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void ForkSafeMutex::wait_for_unlocked_operations(const int& count) {
  for (int polls = 0; count > 0 && operations_ > 0 && polls < max_operation_polls; ++polls) {
    unlock();
    std::this_thread::sleep_for(operation_poll_interval);
    lock();
  }
}

void ForkSafeMutex::before_fork() {
  list_mutex.lock();
  for (auto* each = first_mutex; each != nullptr; each = each->next_) {
    each->lock();
    each->wait_for_unlocked_operations();
    if (each->before) each->before();
  }
}

void ForkSafeMutex::after_fork_in_parent() {
  for (auto* each = first_mutex; each != nullptr; each = each->next_) {
    if (each->in_parent) each->in_parent();
  }
  unlock_all();
}

void ForkSafeMutex::unlock_all() {
  for (auto* each = first_mutex; each != nullptr; each = each->next_) each->unlock();
  list_mutex.unlock();
}

void ForkSafeMutex::after_fork_in_child() {
  for (auto* each = first_mutex; each != nullptr; each = each->next_) {
    each->operations_ = 0;
    if (each->in_child_) each->in_child_();
  }
  unlock_all();
}

}  // namespace memplan::detail
