#pragma once

#include <atomic>
#include <barrier>
#include <exception>
#include <mutex>
#include <thread>

#include "worker/requests.h"

namespace memplan::cli {

/// One arm of a comparison: threads that take requests from a stream, as a service's would.
class Server {
 public:
  Server(const Job& job, Model& model, const Requests& requests);
  ~Server();

  /// Serves requests [first, first + count). Hashing the outputs is not timed, but is slow.
  nlohmann::json serve(std::uint64_t first, std::uint64_t count, bool hash_outputs);

  /// Null in an arm without memplan.
  ModelMemory* memory() const { return memory_.get(); }

 private:
  void take_requests(const Model::Forward& forward);

  const Requests& requests_;
  std::shared_ptr<ModelMemory> memory_;
  bool opens_runs_ = false;  // An embedded model opens its own.
  std::vector<Model::Forward> forwards_;

  // The barrier orders these between the calling thread and the others.
  std::uint64_t first_ = 0;
  std::vector<double> seconds_;
  std::vector<std::uint64_t> hashes_;
  bool stopping_ = false;

  std::atomic<std::uint64_t> taken_{0};
  std::once_flag failed_;
  std::exception_ptr failure_;
  std::barrier<> barrier_;
  std::vector<std::jthread> threads_;
};

}  // namespace memplan::cli
