#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "memplan/trace.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// Names the code that is allocating on the run's thread.
class OriginSource {
 public:
  virtual ~OriginSource() = default;
  virtual void start() = 0;
  virtual Origin current() = 0;
  /// Differs from one operator call to the next. Zero outside any.
  virtual std::uint64_t current_call() = 0;
  /// Any thread may ask, once the run has ended.
  virtual OperatorSigns signs() const = 0;
  /// Called on the same thread once it sees that the run has ended, unless it is exiting.
  virtual void stop() = 0;
};

/// Builds one run's trace. It gives up, without throwing, past the limit or out of heap.
/// A free on another thread has no fixed place in the order, so it is left out.
class Recorder {
 public:
  /// `origins` may be null.
  Recorder(std::uint64_t max_events, OriginSource* origins)
      : max_events_(max_events), origins_(origins) {}

  void allocated(const void* pointer, std::uint64_t size) noexcept;
  void freed(const void* pointer) noexcept;
  void entered(std::uint32_t node) noexcept;

  /// Empty if the recorder gave up.
  std::optional<Trace> take();
  std::optional<OperatorSigns> signs() const;

 private:
  template <class Append>
  void record(Append append) noexcept;
  std::uint32_t current_origin();

  std::uint64_t max_events_;
  OriginSource* origins_;
  std::uint64_t last_call_ = 0;
  std::optional<Trace> trace_{std::in_place};
  std::unordered_map<const void*, std::uint32_t> live_;
  std::map<std::pair<std::string, std::string>, std::uint32_t> origin_ids_;
};

}  // namespace memplan::detail
