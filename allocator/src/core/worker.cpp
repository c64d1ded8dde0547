#include "core/worker.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/pool.h"

namespace memplan::detail {
namespace {

// A page goes at the second sweep after its last use.
std::chrono::duration<double> sweep_interval_for(double idle_seconds) {
  return std::chrono::duration<double>(std::clamp(idle_seconds / 2, 0.005, 1e8));
}

// Made at load: a child that fork() made during the initialisation would wait for it for ever.
[[maybe_unused]] const Worker& worker_at_load = Worker::instance();

}  // namespace

Worker& Worker::instance() {
  static Worker& worker = *new Worker;
  return worker;
}

Worker::Worker() : mutex_([] { instance().reset_in_child(); }) {
  Pool::instance();
}

// A job must not outlive the static objects that it may use, such as a user's strategy.
void Worker::stop_at_exit() {
  exiting_.request_stop();
  std::unique_lock<std::mutex> lock(mutex_);
  changed_.notify_all();
  changed_.wait(lock, [this] { return !job_is_running_; });
}

void Worker::reset_in_child() {
  // Both point into the stacks of threads that do not exist here.
  new (&changed_) std::condition_variable;
  new (&exiting_) std::stop_source;
  job_is_running_ = false;
  started_.store(false, std::memory_order_relaxed);
}

void Worker::start() noexcept {
  if (started_.load(std::memory_order_relaxed)) return;
  const std::lock_guard guard(mutex_);
  if (started_.load(std::memory_order_relaxed)) return;
  // Not at load: it must run before the destructors of the statics that the host has by now.
  if (!stops_at_exit_) stops_at_exit_ = std::atexit([] { instance().stop_at_exit(); }) == 0;
  // The thread inherits this mask, so the host's signals never land on it.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    std::thread([this] { serve(); }).detach();
    started_.store(true, std::memory_order_relaxed);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run tries again.
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Worker::submit(const void* owner, Job job) {
  const std::lock_guard guard(mutex_);
  jobs_.push_back({owner, std::move(job)});
  changed_.notify_all();
}

void Worker::wait(const void* owner) {
  start();
  std::unique_lock<std::mutex> lock(mutex_);
  while (std::ranges::count(jobs_, owner, &Entry::owner) > 0 && !exiting_.stop_requested()) {
    if (started_.load(std::memory_order_relaxed) || !run_first_job(lock)) changed_.wait(lock);
  }
}

bool Worker::run_first_job(std::unique_lock<std::mutex>& lock) {
  if (jobs_.empty() || job_is_running_ || exiting_.stop_requested()) return false;
  job_is_running_ = true;
  const Job& job = jobs_.front().job;
  lock.unlock();
  try {
    job();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a job reports its own failure if it can.
  }
  lock.lock();
  std::list<Entry> done;
  done.splice(done.end(), jobs_, jobs_.begin());
  job_is_running_ = false;
  changed_.notify_all();
  lock.unlock();
  done.clear();  // What the job held may take other locks as it goes.
  lock.lock();
  return true;
}

void Worker::serve() {
  pthread_setname_np(pthread_self(), "memplan");
  std::unique_lock<std::mutex> lock(mutex_);
  for (auto swept = Clock::now();;) {
    const auto due = swept + std::chrono::duration_cast<Clock::duration>(sweep_interval_);
    if (Clock::now() >= due) {
      lock.unlock();
      Pool::instance().sweep();
      lock.lock();
      swept = Clock::now();
    } else if (!run_first_job(lock)) {
      changed_.wait_until(lock, due);
    }
  }
}

Worker::IdleTime::IdleTime(double seconds) : seconds_(seconds) {
  Worker& worker = instance();
  const std::lock_guard guard(worker.mutex_);
  worker.idle_seconds_.insert(seconds);
  worker.sweep_interval_ = sweep_interval_for(*worker.idle_seconds_.begin());
  worker.changed_.notify_all();
}

Worker::IdleTime::~IdleTime() {
  Worker& worker = instance();
  std::unique_lock<std::mutex> lock(worker.mutex_);
  worker.idle_seconds_.erase(worker.idle_seconds_.find(seconds_));
  if (!worker.idle_seconds_.empty()) {
    worker.sweep_interval_ = sweep_interval_for(*worker.idle_seconds_.begin());
    return;
  }
  lock.unlock();
  Pool::instance().trim();
}

}  // namespace memplan::detail
