#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "replay/schedule.h"
#include "sizing/size_functions.h"

namespace memplan::detail {

/// A longer trace takes too much memory to keep for a dozen shapes, so shapes of about one size
/// share its plan, and only its peak is learned.
inline constexpr std::size_t max_events_of_sample = 16'384;

/// The function that each allocation of a family's samples follows.
struct SizeModel {
  /// For runs that differ so much in length that one sample's events do not tell another's.
  struct Totals {
    SizeFunctions::Id peak_bytes;
    SizeFunctions::Id bound_bytes;
    SizeFunctions::Id steps;
  };

  SizeFunctions functions;
  /// By sample, and then by allocation. A sample has none if its trace is too long, or if the
  /// family has no variables or too many.
  std::vector<std::vector<SizeFunctions::Id>> ids;
  std::optional<Totals> totals;
};

/// Aligns each sample with those near it, and fits a function to the sizes that each allocation had
/// in them. `positions` are those of the samples.
SizeModel fit_size_model(std::span<const std::shared_ptr<const Schedule>> samples,
                         std::span<const Position> positions, const Variables& variables);

}  // namespace memplan::detail
