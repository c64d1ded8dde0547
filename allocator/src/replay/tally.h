#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace memplan::detail {

enum class Deviation : std::uint8_t {
  extra_allocation,
  missing_allocation,
  oversized,
  early_free,
  late_free,
  remote_free,
  escaped,
  over_budget,
  arena_refused,
};

inline constexpr std::array<std::string_view, 9> deviation_names = {
    "extra_allocation", "missing_allocation", "oversized",
    "early_free",       "late_free",          "remote_free",
    "escaped",          "over_budget",        "arena_refused"};

inline constexpr std::uint32_t no_origin = UINT32_MAX;

/// What happened in one run. It never uses the heap, because deleters write to it.
class Tally {
 public:
  struct OriginCount {
    std::uint32_t origin;  ///< An index into the plan's origins.
    std::uint32_t count;
  };

  std::uint64_t planned_bytes = 0;
  std::uint64_t borrowed_bytes = 0;   ///< The part of planned_bytes that was not in its own slot.
  std::uint64_t unplanned_bytes = 0;  ///< Freed by the run, but served outside the arena.
  std::uint64_t apart_bytes = 0;      ///< The part of unplanned_bytes that the plan gives no slot.
  std::uint64_t output_bytes = 0;
  std::uint64_t unplanned_allocations = 0;  ///< With outputs.
  /// The most that was live at once, while the run was out of step or had no plan.
  std::uint64_t peak_bytes = 0;
  std::uint64_t deviations = 0;
  std::array<std::uint64_t, deviation_names.size()> by_reason{};

  void count(Deviation reason, std::uint32_t origin = no_origin) {
    ++deviations;
    ++by_reason[static_cast<std::size_t>(reason)];
    if (origin == no_origin) return;
    std::size_t index = 0;
    while (index < origins_ && by_origin_[index].origin != origin) ++index;
    if (index == by_origin_.size()) return;
    if (index == origins_) by_origin_[origins_++] = {origin, 0};
    ++by_origin_[index].count;
  }

  std::uint64_t count_of(Deviation reason) const {
    return by_reason[static_cast<std::size_t>(reason)];
  }

  /// All that the run's own thread allocated.
  std::uint64_t total_bytes() const { return planned_bytes + unplanned_bytes + output_bytes; }
  /// What a better plan could have served.
  std::uint64_t stray_bytes() const { return unplanned_bytes - apart_bytes; }
  bool departed() const {
    return deviations > count_of(Deviation::over_budget) || stray_bytes() > 0;
  }

  /// Only the first few origins of a run are told apart.
  std::span<const OriginCount> by_origin() const { return {by_origin_.data(), origins_}; }

 private:
  // Deviations cascade, so the first operators are the ones that explain them.
  static constexpr std::size_t max_origins = 32;

  std::array<OriginCount, max_origins> by_origin_;
  std::size_t origins_ = 0;
};

}  // namespace memplan::detail
