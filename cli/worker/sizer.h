#pragma once

#include "job.h"

namespace memplan::cli {

/// Loads the model, and carries out the orders of a Survey until there are no more.
void answer_survey(const Job& job);

}  // namespace memplan::cli
