#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "memplan/request_record.h"
#include "memplan/request_sizes.h"

namespace memplan::detail {

/// How the tensors of one kind of request follow its sizes. It keeps some requests as samples, fits
/// one exponent for each size, and scales the nearest samples by those.
class TensorHistory {
 public:
  struct Forecast {
    std::uint64_t bytes = 0;
    bool is_guess = false;  ///< The sizes are far beyond all samples.
  };

  std::optional<Forecast> forecast(const RequestSizes& sizes) const;
  /// True if the request taught it something new.
  bool learn(const std::vector<std::uint64_t>& sizes, std::uint64_t bytes, bool may_lower);
  bool empty() const { return samples_.empty(); }
  std::vector<RequestRecord::Tensors> records() const;

 private:
  struct Sample {
    RequestRecord::Tensors record;
    std::vector<double> logs;  // Of its sizes.
  };

  double distance(const Sample& sample, const std::vector<double>& logs) const;
  double scaled(const Sample& sample, const std::vector<double>& logs) const;
  std::vector<std::size_t> neighbours(const std::vector<double>& logs) const;
  void fit_exponents();

  std::vector<Sample> samples_;
  std::vector<double> exponents_;
  std::vector<double> largest_logs_;
};

/// How much one kind of request takes from malloc, by its volume. That cannot be told apart from
/// other threads' memory, so a sample comes only from a request that had the process to itself.
class HeapHistory {
 public:
  /// The process's memory outside tensors, as such a request started and at its most.
  struct Measurement {
    std::uint64_t start_bytes = 0;
    std::uint64_t peak_bytes = 0;
    bool was_trimmed = false;  ///< If not, malloc had free pages, and the request took more.
  };
  struct Forecast {
    std::uint64_t bytes = 0;
    std::uint64_t least_bytes = 0;  ///< By the slope of the largest samples.
    bool wants_measuring = false;
    bool is_founded = false;  ///< `bytes` rests on a sample that stood out from the noise.
  };

  Forecast forecast(const RequestSizes& sizes) const;
  void learn(std::uint64_t volume, const Measurement& measurement);
  /// Gives the process's level after the latest sample, once the heap is trimmed. What the request
  /// left behind was a cache or an import. With `is_all`, nothing else can have been left.
  void settle(std::uint64_t level_bytes, bool is_all);
  void add(const RequestRecord::Heap& record);
  const std::vector<RequestRecord::Heap>& records() const { return samples_; }

 private:
  struct Unsettled {
    std::uint64_t volume;
    Measurement measurement;
  };

  std::uint64_t least_bytes(const RequestSizes& sizes) const;

  std::vector<RequestRecord::Heap> samples_;  // By volume.
  std::vector<std::uint64_t> first_volumes_;  // Of the samples that are to be replaced.
  std::optional<Unsettled> unsettled_;
  std::uint64_t measurements_ = 0;
};

/// Remembers requests that ran and turned out not to fit, so that their like need not run to find
/// out again. Sizes may not tell all, so it claims nothing once the like of one has been served,
/// and now and then lets one try.
class FoundOut {
 public:
  /// What the request certainly needs, or 0.
  std::uint64_t bytes_for(const RequestSizes& sizes) const;
  void note_too_large(const RequestSizes& sizes, std::uint64_t bytes);
  /// For a request that was refused on the word of bytes_for().
  void note_refused(const RequestSizes& sizes);
  void note_served(const RequestSizes& sizes);

 private:
  struct Case {
    std::uint64_t tag;
    std::vector<std::uint64_t> sizes;
    std::uint64_t bytes;
    std::uint64_t refusals_left;
    std::uint64_t refusals_granted;
  };
  struct Served {
    std::uint64_t tag;
    std::uint64_t volume;  // The largest.
  };

  static bool covers(const Case& known, const RequestSizes& sizes);

  std::vector<Case> cases_;
  boost::container::static_vector<Served, 16> served_;  // The latest first.
  bool sizes_mislead_ = false;
};

/// The range that each numeric argument has had. Far outside it, a run may need anything.
class NumberRanges {
 public:
  bool cover(const std::vector<double>& numbers) const;
  void widen(const std::vector<double>& numbers);

 private:
  std::vector<std::pair<double, double>> logs_;  // The least and the most.
};

/// All that is known of one kind of request. Thread-safe.
class RequestHistory {
 public:
  struct Forecast {
    std::optional<TensorHistory::Forecast> tensors;
    HeapHistory::Forecast heap;
    std::uint64_t certain_bytes = 0;
    bool has_new_numbers = false;
  };
  struct Outcome {
    bool completed = false;
    std::optional<std::uint64_t> tensor_bytes;  ///< Left out where a plan says it better.
    std::optional<HeapHistory::Measurement> heap;
    std::uint64_t too_large_bytes = 0;  ///< Set if it was refused at an allocation for its size.
  };

  Forecast forecast(const RequestSizes& sizes) const;
  bool has_samples() const;
  /// True if there is something new to store.
  bool learn(const RequestSizes& sizes, const Outcome& outcome);
  void note_refused(const RequestSizes& sizes);
  void settle(std::uint64_t level_bytes, bool is_all);

  /// Without its name.
  RequestRecord record() const;
  void add(const RequestRecord& record);

 private:
  TensorHistory tensors_;
  HeapHistory heap_;
  FoundOut found_out_;
  NumberRanges numbers_;
  mutable ForkSafeMutex mutex_;  // Guards the four above.
};

}  // namespace memplan::detail
