#include "search_monitor.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <optional>

#include "memplan/verify.h"

namespace memplan::cli {
namespace {

std::stop_source stop_source;
std::atomic<int> received_signal = 0;

// No stop_callback is ever registered, so request_stop only writes an atomic.
void request_stop(int signal) {
  received_signal = signal;
  stop_source.request_stop();
}

}  // namespace

Interruption::Interruption() {
  struct sigaction action{};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  sigaction(SIGINT, &action, &earlier_interrupt_);
  sigaction(SIGTERM, &action, &earlier_terminate_);
}

Interruption::~Interruption() {
  sigaction(SIGINT, &earlier_interrupt_, nullptr);
  sigaction(SIGTERM, &earlier_terminate_, nullptr);
}

std::stop_token Interruption::token() const {
  return stop_source.get_token();
}

int Interruption::signal() const {
  return received_signal;
}

ProgressLine::ProgressLine(std::span<const Buffer> buffers) {
  if (isatty(STDERR_FILENO) == 0) return;
  thread_ = std::jthread([this, buffers](const std::stop_token& done) { show(done, buffers); });
}

void ProgressLine::show(const std::stop_token& done, std::span<const Buffer> buffers) const {
  constexpr const char* clear_line = "\r\033[K";
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  std::optional<std::uint64_t> bound;
  for (int seconds = 1;; ++seconds) {
    alarm.wait_for(lock, done, std::chrono::seconds(1), [] { return false; });
    if (done.stop_requested()) break;
    if (peak_ == 0) continue;
    if (!bound) bound = lower_bound_of(buffers);
    std::cerr << clear_line << seconds << " s: best " << peak_ << ", bound " << *bound
              << "; Ctrl-C keeps the best";
  }
  if (bound) std::cerr << clear_line;
}

}  // namespace memplan::cli
