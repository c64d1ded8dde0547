#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/system.h"
#include "replay/schedule.h"
#include "replay/tally.h"

namespace memplan::detail {

/// Why a run got the plan that it got, or none.
enum class Basis : std::uint8_t {
  provisional,  ///< Its model is still learning about such runs.
  settled,      ///< It has its class's plan, or one from a family that is past its warm-up.
  crowded_out,  ///< It has no plan of its own, and the table of plans is full.
};

/// What the operators of a traced run showed.
struct OperatorSigns {
  std::uint64_t mobile_bytes = 0;  ///< Results that LibTorch's mobile allocator served.
  std::uint64_t kernels = 0;       ///< As Trace::kernels.
  bool has_forks = false;
  bool switches_gradients_on = false;  ///< They were off when the run began.
};

/// What went on around a run.
struct Surroundings {
  struct Start {
    System::ThreadId thread = 0;
    std::uint64_t autograd_nodes = 0;
    bool is_watching =
        false;  ///< Whether it counts other threads' bytes. If not, the rest is unset.
    std::uint64_t bytes_elsewhere = 0;
    Seconds time{0};
    Seconds cpu_time{0};
  } start;

  bool had_nested_runs = false;
  bool recorded_gradients = false;
  bool is_displaced = false;          ///< memplan's is no longer LibTorch's allocator.
  std::uint64_t bytes_elsewhere = 0;  ///< Allocated meanwhile by threads that open no runs.
  bool was_idle = false;              ///< Its own thread was mostly waiting.
};

/// All that a run leaves to learn from.
struct RunReport {
  Tally tally;
  std::shared_ptr<const Schedule> schedule;  ///< What it was given, even if it got no arena.
  bool replayed = false;
  bool traced = false;
  bool completed = false;      ///< False after an exception: the events are only part of the whole.
  std::optional<Trace> trace;  ///< Empty if the recorder gave up.
  std::vector<std::uint32_t> escaped_slots;
  Basis basis = Basis::provisional;
  std::optional<OperatorSigns> signs;
  Surroundings surroundings;
};

}  // namespace memplan::detail
