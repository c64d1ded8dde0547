#pragma once

// All of memplan. Link memplan::memplan.

#include "memplan/batch_splitter.h"
#include "memplan/embed.h"
#include "memplan/metrics.h"
#include "memplan/model_memory.h"
#include "memplan/planner.h"
#include "memplan/planning_allocator.h"
#include "memplan/tracing_allocator.h"
