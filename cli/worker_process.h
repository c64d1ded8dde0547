#pragma once

#include <sys/types.h>

#include <cstdio>
#include <map>
#include <string>

#include "job.h"
#include "process.h"

namespace memplan::cli {

/// A running memplan-worker. It is killed when this is destroyed, or when the command dies.
class WorkerProcess {
 public:
  explicit WorkerProcess(const Job& job, const Variables& variables = {});
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// The next reply. Throws Error with the worker's message, or with how it died.
  nlohmann::json receive();

  /// Wakes the worker, has it carry out an order, and stops it again: idle OpenMP threads spin,
  /// and would slow down the next arm.
  nlohmann::json ask(const nlohmann::json& order);

  /// What the worker has printed, such as warnings.
  std::string printed() const;

 private:
  [[noreturn]] void fail();

  pid_t pid_ = -1;
  std::FILE* replies_ = nullptr;
  int printed_ = -1;
};

/// Runs a job that has one reply, and passes on what the worker printed.
nlohmann::json run_job(const Job& job);

}  // namespace memplan::cli
