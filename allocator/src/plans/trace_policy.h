#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/backoff.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// The ways in which a run can fit its plan badly. A later one takes precedence.
enum class Misfit : std::uint8_t {
  departing,  ///< Its events were not the plan's.
  outgrown,   ///< A notable part of its bytes found no slot.
  cautious,   ///< It freed what the plan places apart, as if it were an output.
  oversized,  ///< It used little of the plan's slots.
  escaping,   ///< It kept a tensor that has a slot.
};

/// Why a plan was replaced, for the log.
std::string_view in_words(Misfit misfit);

/// Decides when to trace again, for a shape class's plan and for a family's derived plans alike. A
/// misfit that lasts puts the plan in doubt. While it is in doubt, runs are traced, and the trace
/// of one that also misfits is worth planning. Runs that fit end the doubt, and attempts that do
/// not help come ever more seldom. Its owner's lock guards it.
class TracePolicy {
 public:
  bool wants_trace(bool has_plan) const { return backoff_.is_due() && (!has_plan || doubt_); }
  /// The misfit that put the plan in doubt, if it is.
  std::optional<Misfit> doubt() const { return doubt_; }

  /// Learns from a completed run that replayed the plan. True if its trace would give a better one.
  bool judge(const RunReport& run);
  /// Counts any other run.
  void count_run() { backoff_.note_run(false); }
  /// Delays the next trace, for twice as long as the last time.
  void back_off() { backoff_.back_off(); }
  /// Forgets what runs showed of the plan, because it was replaced or given up.
  void start_afresh();

 private:
  struct Watch {
    Misfit misfit;
    std::uint32_t patience;  ///< How many runs in a row must show it.
    std::uint32_t runs = 0;
  };

  // Two departures in a row may be chance. A plan shrinks only after many runs, because the large
  // run that it was made for may well come again.
  std::array<Watch, 5> watches_ = {{{Misfit::departing, 3},
                                    {Misfit::outgrown, 1},
                                    {Misfit::cautious, 6},
                                    {Misfit::oversized, 24},
                                    {Misfit::escaping, 1}}};
  std::optional<Misfit> doubt_;
  std::uint32_t fitting_runs_ = 0;  // In a row.
  Backoff backoff_;
};

}  // namespace memplan::detail
