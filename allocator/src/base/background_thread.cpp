#include "base/background_thread.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

namespace memplan::detail {
namespace {

// A thread that has returned is gone in microseconds, unless its number is already another's.
constexpr int max_yields = 100'000;

}  // namespace

BackgroundThread::BackgroundThread(System& system, Chore chore, void (*at_exit)())
    : system_(system),
      chore_(std::move(chore)),
      at_exit_(at_exit),
      mutex_([this] { reset_in_child(); }) {}

BackgroundThread::~BackgroundThread() {
  stop_jobs();
  Lock lock(mutex_);
  is_destroyed_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return !has_thread_.load(std::memory_order_relaxed); });
  const std::list<Entry> never_run = std::move(jobs_);
  lock.unlock();
}

void BackgroundThread::stop_jobs() {
  stopping_.request_stop();
  Lock lock(mutex_);
  changed_.notify_all();
  changed_.wait(lock, [this] { return !job_is_running_; });
}

bool BackgroundThread::park() {
  Lock lock(mutex_);
  if (!has_thread_.load(std::memory_order_relaxed)) return false;
  parks_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return !parks_ || !has_thread_.load(std::memory_order_relaxed); });
  parks_ = false;
  const System::ThreadId ended = last_thread_;
  lock.unlock();
  for (int yields = 0; yields < max_yields && system_.cpu_time_of(ended) > Seconds(0); ++yields) {
    std::this_thread::yield();
  }
  return true;
}

void BackgroundThread::reset_in_child() {
  // Both point into the stacks of threads that do not exist here.
  new (&changed_) std::condition_variable_any;
  new (&stopping_) std::stop_source;
  job_is_running_ = parks_ = false;
  has_thread_.store(false, std::memory_order_relaxed);
}

void BackgroundThread::start() noexcept {
  if (has_thread_.load(std::memory_order_relaxed) ||
      has_thread_.exchange(true, std::memory_order_relaxed)) {
    return;
  }
  // Not at load: it must run before the destructors of the statics that the host has by now.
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
  while (std::ranges::count(jobs_, owner, &Entry::owner) > 0 && !stopping_.stop_requested()) {
    if (has_thread_.load(std::memory_order_relaxed) || !run_first_job(lock)) changed_.wait(lock);
  }
}

bool BackgroundThread::run_first_job(Lock& lock) {
  if (jobs_.empty() || job_is_running_ || stopping_.stop_requested()) return false;
  job_is_running_ = true;
  const Job& job = jobs_.front().job;
  try {
    const Unlocked unlocked(lock);
    job();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a job reports its own failure if it can.
  }
  std::list<Entry> done;
  done.splice(done.end(), jobs_, jobs_.begin());
  job_is_running_ = false;
  const Unlocked unlocked(lock);
  changed_.notify_all();
  done.clear();  // What the job held may take other locks as it goes.
  return true;
}

void BackgroundThread::serve() {
  const System::ThreadId self = system_.thread_id();
  Lock lock(mutex_);
  while (!is_destroyed_) {
    woken_ = false;
    lock.unlock();
    const Seconds until_due = chore_();
    lock.lock();
    if (run_first_job(lock)) continue;
    if (parks_) break;
    if (!woken_ && !is_destroyed_) changed_.wait_for(lock, until_due);
  }
  parks_ = false;
  last_thread_ = self;
  has_thread_.store(false, std::memory_order_relaxed);
  changed_.notify_all();
}

}  // namespace memplan::detail
