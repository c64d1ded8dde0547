#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "progress.h"
#include "resident.h"
#include "worker_process.h"

namespace memplan::cli {

/// Serves small requests in a worker, until that has learned the model's sizes and its memory has
/// levelled off. It then answers for requests of any size.
class Survey {
 public:
  /// Resident bytes that do not depend on the request.
  struct Footprint {
    std::uint64_t libraries = 0;
    std::uint64_t imports = 0;  ///< The part of the libraries that an eager model's file brought.
    std::uint64_t weights = 0;
    std::uint64_t kernel_caches = 0;
    std::uint64_t each_thread = 0;
    std::uint64_t mapped_files = 0;  ///< The part of all the above that processes always share.
    /// What they also share if they are forked after loading.
    std::uint64_t shared_by_forks = 0;
    bool has_levelled_off = true;
  };

  struct Need {
    std::string inputs;
    std::optional<std::uint64_t> bytes;  ///< With its inputs and outputs.
  };

  /// Throws Error if the model cannot be loaded, or fails on a request within the ranges.
  Survey(const Job& job, const Variables& options, bool measures_forks);

  const Job& job() const { return job_; }
  const Footprint& footprint() const { return footprint_; }
  int threads() const { return threads_; }
  bool has_ranges() const { return requests_.has_ranges(); }

  /// Of the request that lies this share of the way through every range.
  Need need_at(double share);
  /// Of the request in one of the job's files.
  Need need_of_file(std::size_t index) { return need_of(index); }

 private:
  Need need_of(const Request& request);
  Request largest_small_request(double share) const;
  std::optional<double> serve_one(const Request& request, int thread);
  double find_largest_small_share();
  Resident resident();
  std::uint64_t bytes_that_a_fork_copies();
  Resident serve_until_level(const std::string& purpose, int threads);

  const Job job_;
  const Requests requests_;
  Progress progress_;
  WorkerProcess worker_;
  int threads_ = 0;
  double small_share_ = 0;
  std::uint64_t served_ = 0;
  Footprint footprint_;
};

}  // namespace memplan::cli
