#pragma once

#include "core/run_state.h"
#include "memplan/stats.h"

namespace memplan::detail {

void add_run(Stats& totals, const RunSetup& setup, const Tally& tally, const RunOutcome& outcome);

/// Counts a plan that is in use now.
void add_plan(Stats& stats, const Schedule& schedule);

/// Takes the pool's lock.
void add_pool(Stats& stats);

}  // namespace memplan::detail
