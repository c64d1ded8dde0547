#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <stop_token>
#include <thread>

#include "base/fork_safe_mutex.h"
#include "base/system.h"

namespace memplan::detail {

/// One thread that runs jobs in order, and between them a chore whenever that is due.
class BackgroundThread {
 public:
  /// A job runs again from its start if it was interrupted, and in a child of fork() if it was
  /// under way in the parent.
  using Job = std::function<void()>;
  /// Does what is due, and returns the time until more will be. It does not throw.
  using Chore = std::function<Seconds()>;

  /// `at_exit`, if any, is given to std::atexit when the thread first starts.
  BackgroundThread(System& system, Chore chore, void (*at_exit)());
  ~BackgroundThread();

  /// Starts the thread if this process has none. Cheap, and silent if the system refuses.
  void start() noexcept;

  bool is_running() const { return has_thread_.load(std::memory_order_relaxed); }

  void submit(const void* owner, Job job);

  /// Blocks until the owner has no job left. Without a thread, it runs them itself.
  void wait(const void* owner);

  /// Says that the chore may be due sooner than it said.
  void wake() noexcept;

  /// A job does its long part through this, which passes `work` a token that park() and stop_jobs()
  /// use to interrupt it. After false the job should return, since it will run again. Outside a
  /// job, nothing interrupts the work.
  bool run_interruptibly(const std::function<void(std::stop_token)>& work);

  /// Ends the thread, and waits until the system no longer counts it. The jobs that are left wait
  /// for start() to make another. False if there was no thread.
  bool park();

  /// Interrupts the running job, waits for it, and never starts another.
  void stop_jobs();

 private:
  struct Entry {
    const void* owner;
    Job job;
  };

  void serve();
  bool run_first_job(Lock& lock);
  void interrupt_job(Lock& lock);
  void end_thread(Lock& lock);
  void reset_in_child();

  System& system_;
  const Chore chore_;
  std::atomic<void (*)()> at_exit_;      // Null once it is registered.
  std::atomic<bool> has_thread_{false};  // Relaxed: it publishes no data.

  std::condition_variable_any changed_;
  std::stop_source interruption_;
  std::list<Entry> jobs_;       // A job stays at the front while it runs.
  std::thread::id job_thread_;  // The thread that is running that job, if any.
  bool job_was_interrupted_ = false;
  bool jobs_are_stopped_ = false;
  bool woken_ = false;
  bool thread_must_end_ = false;
  System::ThreadId ended_thread_ = 0;
  ForkSafeMutex mutex_{this, [this] { reset_in_child(); }};  // Guards all from changed_ on.
};

}  // namespace memplan::detail
