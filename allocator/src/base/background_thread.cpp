#include "base/background_thread.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace memplan::detail {
namespace {

// A thread that has returned is gone in microseconds. The wait for that has a limit, because a new
// thread may get the same number.
constexpr int max_yields = 100'000;

}  // namespace

BackgroundThread::BackgroundThread(System& system, Chore chore, void (*at_exit)())
    : system_(system), chore_(std::move(chore)), at_exit_(at_exit) {}

BackgroundThread::~BackgroundThread() {
  stop_jobs();
  Lock lock(mutex_);
  end_thread(lock);
  const std::list<Entry> never_run = std::move(jobs_);
  lock.unlock();
}

void BackgroundThread::interrupt_job(Lock& lock) {
  std::stop_source interruption = interruption_;
  const Unlocked unlocked(lock);
  interruption.request_stop();
  changed_.notify_all();
}

void BackgroundThread::end_thread(Lock& lock) {
  thread_must_end_ = true;
  interrupt_job(lock);
  changed_.wait(
      lock, [this] { return !thread_must_end_ || !has_thread_.load(std::memory_order_relaxed); });
}

void BackgroundThread::stop_jobs() {
  Lock lock(mutex_);
  jobs_are_stopped_ = true;
  interrupt_job(lock);
  changed_.wait(lock, [this] { return job_thread_ == std::thread::id(); });
}

bool BackgroundThread::park() {
  std::stop_source next_interruption;
  Lock lock(mutex_);
  if (!has_thread_.load(std::memory_order_relaxed)) return false;
  end_thread(lock);
  thread_must_end_ = false;
  interruption_.swap(next_interruption);
  const System::ThreadId ended = ended_thread_;
  lock.unlock();
  changed_.notify_all();
  for (int yields = 0; yields < max_yields && system_.cpu_time_of(ended) > Seconds(0); ++yields) {
    std::this_thread::yield();
  }
  return true;
}

bool BackgroundThread::run_interruptibly(const std::function<void(std::stop_token)>& work) {
  Lock lock(mutex_);
  const bool is_job = job_thread_ == std::this_thread::get_id();
  const std::stop_token token = is_job ? interruption_.get_token() : std::stop_token();
  lock.unlock();
  work(token);
  if (!token.stop_requested()) return true;
  lock.lock();
  job_was_interrupted_ = true;
  return false;
}

void BackgroundThread::reset_in_child() {
  // Both point into the stacks of threads that do not exist here.
  new (&changed_) std::condition_variable_any;
  new (&interruption_) std::stop_source;
  job_thread_ = {};
  job_was_interrupted_ = jobs_are_stopped_ = thread_must_end_ = false;
  has_thread_.store(false, std::memory_order_relaxed);
}

void BackgroundThread::start() noexcept {
  if (has_thread_.load(std::memory_order_relaxed) ||
      has_thread_.exchange(true, std::memory_order_relaxed)) {
    return;
  }
  // Exit handlers run in reverse order. Registered this late, it runs before the destructors of the
  // static objects that a job may use.
  if (const auto at_exit = at_exit_.exchange(nullptr); at_exit && std::atexit(at_exit) != 0) {
    at_exit_ = at_exit;
  }
  if (system_.start_thread([this] { serve(); })) return;
  const std::lock_guard guard(mutex_);
  has_thread_.store(false, std::memory_order_relaxed);
  changed_.notify_all();
}

void BackgroundThread::submit(const void* owner, Job job) {
  std::list<Entry> entry;
  entry.push_back({owner, std::move(job)});
  {
    const std::lock_guard guard(mutex_);
    jobs_.splice(jobs_.end(), entry);
  }
  changed_.notify_all();
}

void BackgroundThread::wake() noexcept {
  {
    const std::lock_guard guard(mutex_);
    woken_ = true;
  }
  changed_.notify_all();
}

void BackgroundThread::wait(const void* owner) {
  start();
  Lock lock(mutex_);
  while (std::ranges::count(jobs_, owner, &Entry::owner) > 0 && !jobs_are_stopped_) {
    if (has_thread_.load(std::memory_order_relaxed) || !run_first_job(lock)) changed_.wait(lock);
  }
}

bool BackgroundThread::run_first_job(Lock& lock) {
  if (jobs_.empty() || job_thread_ != std::thread::id() || jobs_are_stopped_ || thread_must_end_) {
    return false;
  }
  job_thread_ = std::this_thread::get_id();
  const Job& job = jobs_.front().job;
  try {
    const Unlocked unlocked(lock);
    job();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a job reports its own failure if it can.
  }
  std::list<Entry> done;
  if (!std::exchange(job_was_interrupted_, false)) done.splice(done.end(), jobs_, jobs_.begin());
  job_thread_ = {};
  const Unlocked unlocked(lock);
  changed_.notify_all();
  done.clear();  // What the job held may take other locks as it goes.
  return true;
}

void BackgroundThread::serve() {
  const System::ThreadId self = system_.thread_id();
  Lock lock(mutex_);
  while (!thread_must_end_) {
    woken_ = false;
    lock.unlock();
    const Seconds until_due = chore_();
    lock.lock();
    if (!run_first_job(lock) && !woken_ && !thread_must_end_) changed_.wait_for(lock, until_due);
  }
  ended_thread_ = self;
  has_thread_.store(false, std::memory_order_relaxed);
  changed_.notify_all();
}

}  // namespace memplan::detail
