#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <stop_token>

#include "base/fork_safe_mutex.h"
#include "base/system.h"

namespace memplan::detail {

/// One thread that runs jobs in order, and between them a chore whenever that is due.
class BackgroundThread {
 public:
  /// A job may run again in a child process, if fork() caught it under way.
  using Job = std::function<void()>;
  /// Does what is due, and returns the time until more will be. It does not throw.
  using Chore = std::function<Seconds()>;

  /// `at_exit`, if any, is given to std::atexit when the thread first starts.
  BackgroundThread(System& system, Chore chore, void (*at_exit)());
  ~BackgroundThread();

  /// Starts the thread if this process has none. Cheap, and silent if the system refuses.
  void start() noexcept;

  void submit(const void* owner, Job job);

  /// Blocks until the owner has no job left. Without a thread, it runs them itself.
  void wait(const void* owner);

  /// Says that the chore may be due sooner than it said.
  void wake() noexcept;

  /// Ends the thread once its jobs are done, and waits until the system no longer counts it.
  /// start() makes another. False if there was none.
  bool park();

  /// Asks the running job to stop, waits for it, and starts no other.
  void stop_jobs();
  std::stop_token stop_token() const { return stopping_.get_token(); }

 private:
  struct Entry {
    const void* owner;
    Job job;
  };

  void serve();
  bool run_first_job(Lock& lock);
  void reset_in_child();

  System& system_;
  const Chore chore_;
  std::atomic<void (*)()> at_exit_;      // Null once it is registered.
  std::atomic<bool> has_thread_{false};  // Relaxed: it publishes no data.
  std::stop_source stopping_;

  std::condition_variable_any changed_;
  std::list<Entry> jobs_;  // A job stays at the front while it runs.
  bool job_is_running_ = false;
  bool woken_ = false;
  bool is_destroyed_ = false;
  bool parks_ = false;
  System::ThreadId last_thread_ = 0;  // That has ended.
  ForkSafeMutex mutex_;               // Guards the seven above.
};

}  // namespace memplan::detail
