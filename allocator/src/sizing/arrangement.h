#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "replay/schedule.h"

namespace memplan::detail {

/// Which buffers of a plan lie below which. With other sizes, letting each sink as far as that
/// order allows gives another plan, in one pass.
class Arrangement {
 public:
  explicit Arrangement(const Schedule& schedule);

  /// `sizes` and `offsets` are by allocation. Returns the arena's size.
  std::uint64_t lay_out(std::span<const std::uint64_t> sizes,
                        std::vector<std::uint64_t>& offsets) const;

 private:
  struct Support {
    std::uint32_t upper;
    std::uint32_t lower;  // `upper` itself for a buffer that rests on nothing.
  };

  std::vector<Support> supports_;  // Sorted from the bottom up, so that one pass places all.
};

/// The arrangements found for one order of events. Sizes grow at different rates, so no single one
/// suits all shapes. Thread-safe.
class Arrangements {
 public:
  using List = std::vector<std::shared_ptr<const Arrangement>>;

  /// The newest first.
  std::shared_ptr<const List> list() const;
  /// Adds the schedule's arrangement, unless a known one does as well for its sizes.
  void add(const Schedule& schedule);

 private:
  mutable ForkSafeMutex mutex_;
  std::shared_ptr<const List> list_ = std::make_shared<List>();
};

}  // namespace memplan::detail
