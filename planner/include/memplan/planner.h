#pragma once

// The whole planner library. It needs no LibTorch.

#include "memplan/buffer.h"
#include "memplan/error.h"
#include "memplan/files.h"
#include "memplan/plan.h"
#include "memplan/strategy.h"
#include "memplan/suite.h"
#include "memplan/trace.h"
#include "memplan/verify.h"
