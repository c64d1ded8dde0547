#include "run/run_observer.h"

namespace memplan::detail {
namespace {

// Watching other threads costs a run two system calls, so few do until one has seen something.
constexpr std::uint64_t runs_between_watches = 64;
// A thread that had less than this share of a core was waiting for something.
constexpr double idle_share = 0.5;

}  // namespace

void RunObserver::begin(RunReport& run) noexcept {
  Elsewhere::thread_opens_runs = true;
  Surroundings::Start& start = run.surroundings.start;
  start.thread = system_.thread_id();
  if (signs_.autograd_nodes != nullptr) start.autograd_nodes = signs_.autograd_nodes();
  start.is_watching = runs_.fetch_add(1, std::memory_order_relaxed) % runs_between_watches == 0 ||
                      run.traced || is_suspicious_.load(std::memory_order_relaxed);
  if (!start.is_watching) return;
  Elsewhere::watchers.fetch_add(1, std::memory_order_relaxed);
  start.bytes_elsewhere = Elsewhere::bytes.load(std::memory_order_relaxed);
  start.time = system_.now();
  start.cpu_time = system_.cpu_time_of(start.thread);
}

void RunObserver::end(RunReport& run) noexcept {
  Surroundings& seen = run.surroundings;
  const Surroundings::Start& start = seen.start;
  seen.recorded_gradients = signs_.autograd_nodes != nullptr &&
                            system_.thread_id() == start.thread &&
                            signs_.autograd_nodes() != start.autograd_nodes;
  seen.is_displaced = signs_.is_displaced != nullptr && signs_.is_displaced();
  if (!start.is_watching) return;
  Elsewhere::watchers.fetch_sub(1, std::memory_order_relaxed);
  seen.bytes_elsewhere = Elsewhere::bytes.load(std::memory_order_relaxed) - start.bytes_elsewhere;
  is_suspicious_.store(seen.bytes_elsewhere > 0, std::memory_order_relaxed);
  seen.was_idle = seen.bytes_elsewhere > 0 && system_.cpu_time_of(start.thread) - start.cpu_time <
                                                  idle_share * (system_.now() - start.time);
}

}  // namespace memplan::detail
