#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "memplan/explanation.h"
#include "memplan/export.h"
#include "memplan/files.h"
#include "memplan/inputs.h"
#include "memplan/memory_limit_error.h"
#include "memplan/options.h"
#include "memplan/plan.h"
#include "memplan/request.h"
#include "memplan/run.h"
#include "memplan/stats.h"

namespace memplan {

class ModelMemory;

namespace detail {
class ModelState;

/// For callers that cannot throw. If the run is refused, its allocations throw.
MEMPLAN_API Run run_that_fails_later(ModelMemory& memory, Inputs inputs);

/// The plans, with the model's name and the kernel_cache that its traffic wants, and what it has
/// learned of requests.
MEMPLAN_API PlanFile content_to_store(const ModelMemory& memory);
MEMPLAN_API void add_content(ModelMemory& memory, PlanFile content);
/// Whether it has a memory_limit or max_concurrent_runs of its own.
MEMPLAN_API bool has_limits(const ModelMemory& memory);
/// Applies the MEMPLAN_* variables for good, whether or not a model is ever called. False if they
/// switch memplan off.
MEMPLAN_API bool set_up_program();
/// The one way from a ModelMemory to what is behind it.
ModelState& state_of(const ModelMemory& memory);

}  // namespace detail

struct LoadResult {
  std::size_t loaded = 0;
  /// Why each other plan was left out. Tracing replaces those.
  std::vector<std::string> skipped;
};

/// The memory of one model, shared by all threads. It traces the first runs, plans in the
/// background and replays from then on. Create it before other threads start to use LibTorch.
class MEMPLAN_API ModelMemory {
 public:
  /// Throws Error for a bad option.
  explicit ModelMemory(Options options = {});
  ModelMemory(const ModelMemory&) = delete;
  ModelMemory& operator=(const ModelMemory&) = delete;
  /// Open runs and live tensors stay valid.
  ~ModelMemory();

  /// Waits until the work for one caller may start, or throws MemoryLimitError. `sizes` are the
  /// numbers or tensors that its memory follows; meta tensors will do. Requests with the same name
  /// and as many sizes learn from each other. Inside another request or a run, it joins that.
  Request request(Inputs sizes = {}, const std::string& name = {});

  /// Opens a run around one call of the model. Inside a run of the same model, it does nothing
  /// until that run closes. Under memory_limit or max_concurrent_runs it may wait, or throw
  /// MemoryLimitError.
  Run run(Inputs inputs);
  Run run();

  /// An upper estimate of the most tensor bytes that such a request will hold, outputs included.
  /// Meta tensors will do. Empty if the plans so far give no basis for it, as when a dimension has
  /// never varied. Where sizes depend on data, it is the recent worst plus 4%.
  std::optional<std::uint64_t> predict(Inputs inputs) const;

  /// The largest n from 1 to `at_most` for which a run on `make_inputs(n)` fits alone within
  /// `bytes`, or else within memory_limit. It runs nothing, so meta tensors will do. Memory must
  /// not fall as n rises. Empty if none fits, or if predict() has no answer.
  std::optional<std::uint64_t> largest(
      const std::function<std::vector<c10::IValue>(std::uint64_t)>& make_inputs,
      std::uint64_t at_most, std::optional<std::uint64_t> bytes = {}) const;

  /// Blocks until the planning that is under way is done.
  void wait_for_plans();

  Stats stats() const;

  /// Where the process's memory is, what keeps memplan from helping more, and what to change.
  Explanation explain() const;

  /// The options in force, with the environment applied.
  const Options& options() const;

  /// Returns the pool's free memory to the system now.
  void trim();

  /// Writes all plans, after waiting for them, and those that load() skipped. The file is replaced
  /// whole or not at all. With no plan of its own, it leaves a file that holds some alone.
  void save(const std::filesystem::path& path);

  /// Adopts the plans made for this LibTorch and the calling thread's intra-op thread count.
  /// Throws Error, and changes nothing, if the file is damaged or a plan is unsound.
  LoadResult load(const std::filesystem::path& path);

  /// Those that were traced or loaded. The plans of other shapes are derived from them.
  std::vector<Plan> plans() const;

  /// Verifies and adopts a plan, wherever it was made. Throws Error if it is unsound.
  void add_plan(Plan plan);

  /// Plans a trace on the calling thread, together with what its shape class already holds.
  void add_trace(Trace trace);

 private:
  friend detail::ModelState& detail::state_of(const ModelMemory& memory);

  std::shared_ptr<detail::ModelState> state_;
};

}  // namespace memplan
