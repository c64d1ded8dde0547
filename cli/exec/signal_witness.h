#pragma once

#include <sys/types.h>

#include <csignal>

namespace memplan::cli {

/// A child process that only collects the signals that are sent to it. Linux does not say whether
/// a signal was sent to one process or to many, but a witness can say whether it got it too.
/// The caller must have blocked the signals that it will ask about.
class SignalWitness {
 public:
  /// It is in the caller's process group, or else in one of its own.
  explicit SignalWitness(bool shares_group);
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;
  ~SignalWitness();

  /// Whether it has had this signal from the same sender since it was last asked about it. False
  /// if the witness could not be started, or has died.
  bool also_got(const siginfo_t& signal) const;

 private:
  void continue_if_stopped() const;

  pid_t pid_ = -1;
  int socket_ = -1;
};

}  // namespace memplan::cli
