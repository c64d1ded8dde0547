#pragma once

#include <vector>

#include "admission/account.h"
#include "memplan/explanation.h"
#include "memplan/options.h"
#include "observe/health.h"
#include "pool/pool.h"

namespace memplan::detail {

/// What findings are drawn from, besides the model's own runs.
struct Circumstances {
  Pool::Usage pool;
  std::optional<Shortfall> shortfall;
  bool has_requests = false;
  KernelNeeds::Estimate kernels;  ///< Of all models, as they share the cache.
  std::uint64_t kernel_capacity = KernelNeeds::full_cache;
  std::uint64_t growth_outside_pool = 0;
};

struct Diagnosis {
  Finding finding;
  /// If set, it is worth a warning once it has lasted this many runs.
  std::optional<std::uint64_t> patience;
};

/// The largest first.
std::vector<Diagnosis> diagnose(const Options& options, const Health::Summary& health,
                                const Circumstances& circumstances);

Finding finding_of_large_batch(const Health::LargeBatch& batch);

/// The advice starts so where no figure can be given.
inline constexpr std::string_view need_is_unknown = "How much it needs is not known yet.";

/// Whether one run with this cause settles the matter.
bool is_conclusive(Cause cause);

/// The cause and the advice, for a log or a summary.
inline std::string in_one_line(const Finding& finding) {
  return finding.cause + " " + finding.advice;
}

}  // namespace memplan::detail
