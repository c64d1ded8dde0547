#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "memplan/request_record.h"
#include "memplan/request_sizes.h"

namespace memplan::detail {

/// How much one kind of request takes from malloc, by its volume. That cannot be told apart from
/// other threads' memory, so a sample is firm only if its request happened to have the process to
/// itself.
class HeapHistory {
 public:
  /// The process's memory outside tensors, as a request started and at its most.
  struct Measurement {
    std::uint64_t start_bytes = 0;
    std::uint64_t peak_bytes = 0;
    bool is_firm = false;  ///< It ran alone, from a heap that had been trimmed.
  };
  struct Forecast {
    std::uint64_t bytes = 0;
    std::uint64_t seen_bytes = 0;     ///< What a request that was no larger has taken.
    std::uint64_t certain_bytes = 0;  ///< By growth that was seen to follow the sizes.
    bool wants_measuring = false;
    bool is_guess = false;  ///< No sample is near it, and none has stood out from the noise.
  };

  Forecast forecast(const RequestSizes& sizes) const;
  void learn(std::uint64_t volume, const Measurement& measurement);
  /// Gives the process's level after the latest sample, once the heap is trimmed. What the request
  /// left behind was a cache or an import. With `is_all`, nothing else can have been left.
  void settle(std::uint64_t level_bytes, bool is_all);
  void add(const RequestRecord::Heap& record, bool is_firm = true);
  std::vector<RequestRecord::Heap> records() const { return {samples_.begin(), samples_.end()}; }

 private:
  struct Sample : RequestRecord::Heap {
    bool is_firm;  // If not, the next firm one of about its volume replaces it.
  };

  const Sample* far_below(const Sample& sample) const;
  std::uint64_t certain_bytes(const RequestSizes& sizes) const;

  std::vector<Sample> samples_;  // By volume.
  std::optional<std::pair<std::uint64_t, Measurement>> unsettled_;
  std::uint64_t measurements_ = 0;
};

}  // namespace memplan::detail
