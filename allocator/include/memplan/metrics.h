#pragma once

#include <string>

#include "memplan/export.h"

namespace memplan {

/// The statistics and findings of all live models, in Prometheus's text format. With the variable
/// PROMETHEUS_MULTIPROC_DIR, those of all live processes that share it, with the label `pid`.
MEMPLAN_API std::string prometheus_metrics();

}  // namespace memplan
