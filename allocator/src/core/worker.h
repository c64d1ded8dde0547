#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <set>
#include <stop_token>

#include "core/fork_safe_mutex.h"

namespace memplan::detail {

/// memplan's one background thread. It plans, and sweeps the pool. Never destroyed.
class Worker {
 public:
  /// A job may run again in a child process, if fork() caught it under way.
  using Job = std::function<void()>;

  static Worker& instance();

  /// Starts the thread if this process has none. Cheap, and silent if the system refuses.
  void start() noexcept;

  void submit(const void* owner, Job job);

  /// Blocks until the owner has no job left. Without a thread, it runs them itself.
  void wait(const void* owner);

  /// While it lives, free pool memory returns within this time. The last one trims the pool.
  class IdleTime {
   public:
    explicit IdleTime(double seconds);
    IdleTime(const IdleTime&) = delete;
    IdleTime& operator=(const IdleTime&) = delete;
    ~IdleTime();

   private:
    double seconds_;
  };

  /// Requested when the process exits.
  std::stop_token exit_token() const { return exiting_.get_token(); }

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    const void* owner;
    Job job;
  };

  Worker();
  [[noreturn]] void serve();
  bool run_first_job(std::unique_lock<std::mutex>& lock);
  void stop_at_exit();
  void reset_in_child();

  ForkSafeMutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> jobs_;  // A job stays at the front while it runs.
  bool job_is_running_ = false;
  bool stops_at_exit_ = false;
  std::multiset<double> idle_seconds_;
  std::chrono::duration<double> sweep_interval_{5};
  std::stop_source exiting_;
  std::atomic<bool> started_{false};  // Relaxed: it only changes under the mutex.
};

}  // namespace memplan::detail
