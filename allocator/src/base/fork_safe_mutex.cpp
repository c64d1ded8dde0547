#include "base/fork_safe_mutex.h"

#include <pthread.h>

namespace memplan::detail {
namespace {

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

void ForkSafeMutex::before_fork() {
  list_mutex.lock();
  for (auto* each = first_mutex; each != nullptr; each = each->next_) each->lock();
}

void ForkSafeMutex::after_fork_in_parent() {
  for (auto* each = first_mutex; each != nullptr; each = each->next_) each->unlock();
  list_mutex.unlock();
}

void ForkSafeMutex::after_fork_in_child() {
  for (auto* each = first_mutex; each != nullptr; each = each->next_) {
    if (each->in_child_) each->in_child_();
  }
  after_fork_in_parent();
}

}  // namespace memplan::detail
