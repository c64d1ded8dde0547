#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "memplan/export.h"

namespace memplan {

/// The process's resident memory, in parts that are each measured on their own.
struct MemoryAccount {
  std::uint64_t resident_bytes = 0;  ///< The kernel's figure, which the next five add up to.
  std::uint64_t before_first_run_bytes = 0;
  std::uint64_t arena_bytes = 0;  ///< Leased to the runs that are open.
  std::uint64_t held_output_bytes = 0;
  std::uint64_t free_pool_bytes = 0;
  std::int64_t outside_c10_bytes = 0;   ///< Growth since the first run, outside the pool.
  std::uint64_t kernel_code_bytes = 0;  ///< All the code that oneDNN has generated.
};

/// One reason why memplan helps a model less than it could.
struct Finding {
  std::string kind;  ///< A fixed name, such as "gradients".
  std::uint64_t bytes = 0;
  std::string cause;
  std::string advice;
  std::map<std::string, std::string> options;  ///< The advice, where it is to set options.
};

/// One request under a limit. It holds nothing of the request's data but its sizes.
struct RequestSummary {
  std::uint64_t number = 0;  ///< In the order of ending.
  std::string name;
  std::vector<std::uint64_t> sizes;  ///< The first few.
  std::uint64_t size = 0;            ///< All of them as one number, such as the inputs' elements.
  std::uint64_t estimate_bytes = 0;  ///< Zero if nothing told.
  std::uint64_t peak_bytes = 0;      ///< Of its large tensors, with those that were spilled.
  double wait_seconds = 0;
  double seconds = 0;  ///< From its arrival.
  /// "served", "spilled", "failed" or a refusal's reason. Until it ends, it is "waiting", "open",
  /// "idle" or "spilling".
  std::string state;
};

struct MEMPLAN_API Explanation {
  std::string name;
  MemoryAccount account;
  std::vector<Finding> findings;  ///< The largest first. A healthy model has none.
  /// The smallest kernel_cache that costs the traffic so far no time. Zero if oneDNN is not used.
  std::uint64_t kernel_cache = 0;
  std::uint64_t limit_bytes = 0;      ///< Zero without a memory_limit.
  std::uint64_t counted_bytes = 0;    ///< What counts against it. Under a share, of all workers.
  std::uint64_t service_workers = 0;  ///< The processes that share it. Zero unless it is a share.
  std::uint64_t room_bytes = 0;       ///< The most that one request could have.
  std::uint64_t spilled_bytes = 0;
  std::vector<RequestSummary> requests;  ///< The process's latest and largest, the oldest first.

  std::string to_string() const;
  /// One object, with the fields' names as keys.
  std::string to_json() const;
};

/// For the whole process, with the findings of all its models.
MEMPLAN_API Explanation explain();

}  // namespace memplan
