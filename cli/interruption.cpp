#include "interruption.h"

#include <atomic>
#include <csignal>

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

std::stop_token stop_on_interruption() {
  struct sigaction action{};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  return stop_source.get_token();
}

int interrupting_signal() {
  return received_signal;
}

}  // namespace memplan::cli
