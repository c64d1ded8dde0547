#pragma once

#include <cstdio>
#include <functional>
#include <string>

#include "job.h"
#include "process.h"

namespace memplan::cli {

/// A running worker: memplan-worker, or Python for an eager model. It is killed when this is
/// destroyed, or when the command dies.
class WorkerProcess {
 public:
  explicit WorkerProcess(const Job& job, const Variables& variables = {});
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  pid_t id() const { return pid_; }

  /// The next reply. Throws Error with the worker's message, or with how it died.
  nlohmann::json receive();

  /// Wakes the worker, has it carry out an order, and stops it again: idle OpenMP threads spin,
  /// and would slow down the next arm. `meanwhile` is called 50 times a second.
  nlohmann::json ask(const nlohmann::json& order, const std::function<void()>& meanwhile = {});
  /// Lets it run until the next order is done.
  void wake() const;

  /// What the worker has printed, such as warnings.
  std::string printed() const { return printed_.text(); }

 private:
  void send(const nlohmann::json& message) const;
  [[noreturn]] void fail();

  const Capture printed_;
  pid_t pid_ = -1;
  std::FILE* replies_ = nullptr;
};

/// Runs a job that has one reply, and passes on what the worker printed.
nlohmann::json run_job(const Job& job);

}  // namespace memplan::cli
