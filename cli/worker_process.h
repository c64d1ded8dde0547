#pragma once

#include <cstdio>
#include <functional>
#include <string>

#include "memplan/error.h"
#include "memplan/plan.h"
#include "process.h"
#include "requests.h"

namespace memplan::cli {

/// The model raised an error on a request. Its worker can still take orders.
class RequestFailed : public Error {
 public:
  using Error::Error;
};

/// What it took to serve some requests.
struct Served {
  std::vector<double> seconds;  ///< Of each request.
  double wall_seconds = 0;
  double cpu_seconds = 0;
  double faults = 0;
  std::vector<std::uint64_t> hashes;  ///< Of each output, if they were asked for.
};

/// A running worker, and the command's end of the protocol in job.h. Between orders the worker is
/// stopped, because idle OpenMP threads spin and would slow down the next arm. It is killed when
/// this is destroyed, or when the command dies. Each order throws Error if it fails.
class WorkerProcess {
 public:
  explicit WorkerProcess(const Job& job, const Variables& variables = {});
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  pid_t id() const { return pid_; }
  /// What the worker has printed since the last call, such as warnings.
  std::string take_printed();
  /// Lets the worker run until its next reply.
  void wake() const;

  /// Gives an order and waits for the reply. `meanwhile` is called 50 times a second.
  nlohmann::json ask(const nlohmann::json& order, const std::function<void()>& meanwhile = {});
  /// The two halves of ask(), so that several workers can work at once.
  void send(const nlohmann::json& message) const;
  nlohmann::json receive();

  /// Has the worker hold enough values for this request, and so for any smaller one.
  void make_values_for(const Request& largest);
  /// The worker's threads with these numbers share the requests. Throws RequestFailed too.
  Served serve(const std::vector<Request>& requests, const std::vector<int>& threads = {0},
               bool hashes_outputs = false, const std::function<void()>& meanwhile = {});
  std::vector<Plan> plans();

 private:
  [[noreturn]] void throw_how_it_died();

  const Requests requests_;
  const Capture printed_;
  std::size_t bytes_taken_ = 0;
  bool has_served_ = false;
  pid_t pid_ = -1;
  std::FILE* replies_ = nullptr;
};

}  // namespace memplan::cli
