#pragma once

#include <c10/core/thread_pool.h>

#include <map>

#include "memplan/batch_splitter.h"
#include "worker/arguments.h"

namespace memplan::cli {

/// Carries out the order "serve": threads take its requests one by one, as a service's would. Each
/// thread lives on after the order, so it keeps its caches and its heap.
class Server {
 public:
  /// Opens a run of `memory` around each request, unless that is null. If there is a `splitter`,
  /// it serves the requests instead.
  nlohmann::json serve(const nlohmann::json& order, const Model& model,
                       const ArgumentSource& source, ModelMemory* memory, BatchSplitter* splitter);

 private:
  std::map<int, Forward> forwards_;  // By the thread's number, as are the threads.
  std::map<int, c10::ThreadPool> threads_;
};

}  // namespace memplan::cli
