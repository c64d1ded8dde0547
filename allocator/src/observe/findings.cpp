#include "observe/findings.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "observe/process_findings.h"

namespace memplan::detail {
namespace {

using std::to_string;

// A cause is a finding from the first of these shares of the bytes, and serious from the second.
constexpr std::uint64_t notable_share = 10;
constexpr std::uint64_t serious_share = 3;
// Of the room.
constexpr std::uint64_t notable_kept_share = 3;

// How many runs a serious cause must last before it is logged. Misfits are normal
// while plans are still being widened.
constexpr std::uint64_t patience_for_misuse = 8;
constexpr std::uint64_t patience_for_misfits = 64;

// A pile holds at least this many requests' outputs.
constexpr std::uint64_t min_outputs_in_pile = 8;
constexpr std::uint64_t min_pile_bytes = 1 << 20;
constexpr std::uint64_t min_kernel_bytes = 16 << 20;
// From here, growth that a program may well intend gets a warning all the same.
constexpr std::uint64_t alarming_bytes = 256 << 20;
// A kernel takes at most this, with ideep's part. Growth beyond that has another cause.
constexpr std::uint64_t max_bytes_of_a_kernel = 256 << 10;
// After this many shapes, of which under this share came again, a large cache is mostly waste.
// KernelNeeds::Estimate::least is the kernels of two shapes.
constexpr std::uint64_t min_unrepeated_shapes = 24;
constexpr double seldom_share = 0.1;

// A quarter more, since the requests so far were only a sample.
std::uint64_t with_margin(std::uint64_t need) {
  return need + need / 4;
}

std::string as_option(std::uint64_t bytes) {
  return to_string(round_up(bytes, 1 << 20) >> 20) + "M";
}

Finding advising(Finding finding, const std::string& option, const std::string& value) {
  finding.advice = "Set " + option + "=" + value + finding.advice;
  finding.options[option] = value;
  return finding;
}

Finding finding_of(Cause cause, const Health::Trouble& trouble, const Options& options,
                   const Health::Summary& health, const Pool::Usage& pool) {
  const std::uint64_t bytes = trouble.bytes / trouble.runs;
  const std::string each = in_mebibytes(bytes) + " a request" +
                           (trouble.shape.empty() ? "" : ", as for " + trouble.shape);
  switch (cause) {
    case Cause::gradients:
      return {"gradients", bytes,
              "Gradients are on, so tensors are saved for a backward pass and cannot be planned: " +
                  each + ".",
              "Call the model under torch.inference_mode(), or c10::InferenceMode in C++. If it is "
              "being trained, set a memory_limit, under which all large tensors share one pool."};
    case Cause::other_thread:
      return {"other_thread", bytes,
              "The run's thread waits while another thread allocates, unplanned: " + each + ".",
              "Open the run on the thread that calls the model."};
    case Cause::forked_tasks:
      return {"forked_tasks", bytes,
              "Forked tasks allocate on other threads, unplanned: " + each + ".",
              "Replace torch.jit.fork and wait with plain calls, and serve several requests at "
              "once instead."};
    case Cause::mobile_allocator:
      return {"mobile_allocator", bytes,
              "QNNPACK or XNNPACK takes tensors from LibTorch's mobile allocator, which memplan "
              "cannot serve: " +
                  each + ".",
              "Set torch.backends.quantized.engine to \"x86\" or \"onednn\" before quantising or "
              "loading, and do not use optimize_for_mobile."};
    case Cause::displaced_allocator:
      return {"displaced_allocator", bytes,
              "Another CPU allocator was installed after memplan's, and forwards nothing to it.",
              "Install it before the first model is given to memplan, or have it forward."};
    case Cause::no_allocations:
      return {"no_allocations", 0, "The runs allocate no CPU tensors, so there is nothing to plan.",
              "Call the model inside the run, and on the CPU."};
    case Cause::pool_budget:
      return advising(
          {"pool_budget", bytes,
           "Runs need more than pool_budget allows, and use the ordinary allocator: " + each + ".",
           ", or memory_limit in its place."},
          "pool_budget",
          as_option(
              with_margin(trouble.need + std::max(pool.used_bytes, pool.peak_resident_bytes))));
    case Cause::arena_refused:
      return {"arena_refused", bytes,
              "The system refused an arena, and runs use the ordinary allocator: " + each + ".",
              "Raise the limit on addresses (ulimit -v), or serve fewer requests at once."};
    case Cause::long_run:
      return advising(
          {"long_run", bytes, "Runs pass max_trace_events, and are not planned: " + each + ".",
           ", or open a run around each step."},
          "max_trace_events",
          to_string(with_margin(std::max(trouble.need, options.max_trace_events)) + 1));
    case Cause::shape_classes:
      return advising({"shape_classes", bytes,
                       "There are more kinds of request than max_plans, so plans fit poorly or not "
                       "at all: " +
                           each + ".",
                       ", or give requests the same nesting, dtypes and ranks."},
                      "max_plans",
                      to_string(std::max(2 * options.max_plans, health.distinct_shapes)));
    case Cause::hidden_shapes:
      return {"hidden_shapes", bytes,
              "Sizes follow something that memplan cannot see in the inputs, such as a number, "
              "text or a NumPy array, so plans fit poorly: " +
                  each + ".",
              "Make the tensors before the run, and pass them as its inputs."};
    case Cause::data_dependent:
      break;
  }
  const std::string op = trouble.op.empty() ? "an operator" : trouble.op;
  return {"data_dependent", bytes,
          "Sizes depend on the data from " + op + " on, so plans fit poorly: " + each + ".",
          "Give that step a fixed size, with a mask, topk or padding, or move it out of the run."};
}

std::optional<Diagnosis> diagnose_pile(const Health::Summary& health, const Pool::Usage& pool) {
  if (!health.held_before_piling) return {};
  const std::uint64_t bytes = less(pool.used_bytes - pool.leased_bytes, *health.held_before_piling);
  const std::uint64_t of_a_request = health.recent.output_bytes / health.recent.runs;
  if (bytes < std::max(min_pile_bytes, min_outputs_in_pile * of_a_request)) return {};
  return Diagnosis{{"held_outputs", bytes,
                    "Tensors from finished runs pile up: " + in_mebibytes(bytes) + " so far.",
                    "Drop outputs once they are used. A view keeps its whole tensor, so clone() "
                    "the part that you keep."},
                   bytes >= alarming_bytes ? std::optional(patience_for_misuse) : std::nullopt};
}

std::string waits_in_words(const Shortfall::Waits& waits) {
  return to_string(waits.count) + " recent requests waited, for " +
         in_seconds(std::round(waits.time.count() * 10) / 10) + " in all";
}

// A refusal is loud enough, and waiting is what a limit is for. So there is no warning.
void diagnose_waits(const Shortfall& shortfall, bool has_gradients, std::vector<Diagnosis>& all) {
  const std::string weights =
      shortfall.workers > 1
          ? " If each worker loads the weights, load them once before forking, as "
            "with gunicorn's --preload, or with torch.load(mmap=True)."
          : "";
  if (shortfall.is_exhausted) {
    all.push_back({{"exhausted", shortfall.demand_bytes,
                    "Memory outside requests has filled memory_limit, so that ordinary requests "
                    "are refused.",
                    has_gradients ? "Gradients are on, so each output that is kept holds its whole "
                                    "graph. Use torch.inference_mode(), and restart."
                    : shortfall.has_served
                        ? "Restart the process, and look for what grows. can_serve() tells a "
                          "liveness probe." +
                              weights
                        : "It has never served, so the container is too small." + weights}});
  } else if (shortfall.refusals > 0 || shortfall.for_memory.are_notable()) {
    const std::string spill = shortfall.may_spill ? "raise spill" : "set spill";
    const std::string waits =
        shortfall.for_memory.count > 0 ? waits_in_words(shortfall.for_memory) + ". " : "";
    const Finding finding{
        "memory_limit", shortfall.demand_bytes,
        "Requests lack memory. " + waits + "Refusals lately, of one model in one process: " +
            to_string(shortfall.refusals) + ". The largest needed " +
            (shortfall.needs_more ? "at least " : "") + in_mebibytes(shortfall.demand_bytes) + ".",
        shortfall.needs_more
            ? std::string(need_is_unknown) + " If you " + spill +
                  ", it finishes, and the finding `spilled` gives the size." + weights
            : ", or " + spill + "." + weights};
    all.push_back(
        {shortfall.needs_more
             ? finding
             : advising_limit(finding, shortfall.limit_needed + shortfall.demand_bytes / 4,
                              shortfall.share)});
    if (shortfall.kept_bytes > shortfall.room_bytes / notable_kept_share) {
      all.push_back({{"outside_requests", shortfall.kept_bytes,
                      "While requests lacked memory, tensors outside any request held " +
                          in_mebibytes(shortfall.kept_bytes) + ".",
                      "If those are inputs, make each inside memory.request(), or name the handler "
                      "in exec's --request. If they are outputs, drop them sooner."}});
    }
  }
  if (shortfall.for_turns.are_notable()) {
    all.push_back({{"max_concurrent_runs", 0,
                    "Under max_concurrent_runs, " + waits_in_words(shortfall.for_turns) + ".",
                    "That is its purpose while the cores are busy. If runs wait for something "
                    "else than a core, raise it."}});
  }
  if (shortfall.for_newcomer.are_notable()) {
    all.push_back({{"unknown_sizes", 0,
                    "Requests whose need is not known yet go one at a time: " +
                        waits_in_words(shortfall.for_newcomer) + ".",
                    "Warm up with requests of several sizes, or load saved plans. If it lasts, "
                    "give memory.request() the numbers that the need follows."}});
  }
}

std::optional<Diagnosis> diagnose_kernels(const Circumstances& circumstances) {
  const KernelNeeds::Estimate& kernels = circumstances.kernels;
  const std::uint64_t cached = std::min(kernels.made, circumstances.kernel_capacity);
  // Where shapes repeat, a cache that holds them all is doing its job.
  const bool is_free = 2 * kernels.wanted <= cached;
  const bool seldom_repeats = kernels.made >= min_unrepeated_shapes * kernels.least / 2 &&
                              kernels.repeating_share < seldom_share;
  const bool churns = (seldom_repeats || kernels.made >= 2 * circumstances.kernel_capacity) &&
                      circumstances.kernel_capacity >= KernelNeeds::full_cache;
  if (cached == 0 || !(is_free || churns)) return {};
  const std::uint64_t value = is_free ? kernels.wanted : kernels.least;
  const std::uint64_t held =
      std::min(circumstances.growth_outside_pool, cached * max_bytes_of_a_kernel);
  const std::uint64_t saving = held / cached * less(cached, value);
  if (saving < min_kernel_bytes) return {};
  const long slowed_percent = std::lround(100 * kernels.repeating_share);
  std::string cost = " at no cost in time.";
  if (!is_free && slowed_percent == 0) {
    cost = ". It costs time only if shapes begin to repeat.";
  } else if (!is_free) {
    cost = ". Up to " + to_string(slowed_percent) +
           "% more requests would then make their kernels again, unless you round sizes up to a "
           "few values.";
  }
  return Diagnosis{
      advising({"kernel_cache", saving,
                "oneDNN keeps kernels for each new shape, and the process has grown by " +
                    in_mebibytes(circumstances.growth_outside_pool) + " outside tensors.",
                " before the first request, which saves about " + in_mebibytes(saving) + cost},
               "kernel_cache", to_string(value)),
      is_free && saving >= alarming_bytes ? std::optional(patience_for_misuse) : std::nullopt};
}

}  // namespace

Finding finding_of_large_batch(const Health::LargeBatch& batch) {
  if (!batch.why_not_split.empty()) {
    return {
        "not_split", batch.bytes,
        "A large call was not split, because " + batch.why_not_split + ".",
        "Call the model in eval mode, without gradients, on independent rows that come first "
        "in every input and output. Otherwise send smaller calls, and leave split_batches out."};
  }
  return advising({"split_batches", batch.bytes,
                   "A call was too large for memory_limit, and " +
                       (batch.rows_that_fit ? to_string(*batch.rows_that_fit) + " of its rows would"
                                            : "fewer rows at a time may") +
                       " fit.",
                   ", if the rows of a batch do not depend on each other."},
                  "split_batches", "auto");
}

bool is_conclusive(Cause cause) {
  return cause == Cause::pool_budget || cause == Cause::arena_refused || cause == Cause::long_run ||
         cause == Cause::displaced_allocator;
}

std::vector<Diagnosis> diagnose(const Options& options, const Health::Summary& health,
                                const Circumstances& circumstances) {
  const Health::Window& recent = health.recent;
  std::vector<Diagnosis> all;
  if (!options.enabled) {
    all.push_back({{"disabled", 0, "memplan is switched off.",
                    "Leave out enabled=False, and unset MEMPLAN_ENABLED."}});
  } else if (circumstances.shortfall) {
    const auto gradients = static_cast<std::size_t>(Cause::gradients);
    diagnose_waits(*circumstances.shortfall, recent.troubles[gradients].runs > 0, all);
  } else if (recent.runs == 0 && !circumstances.has_requests) {
    all.push_back(
        {{"no_runs", 0, "No run has finished.",
          "If requests were served, they did not pass through a run. In Python, name "
          "the method that they call in methods=, as in enable(model, methods=[\"encode\"])."}});
  }
  for (std::size_t index = 0; index < cause_count; ++index) {
    const auto cause = static_cast<Cause>(index);
    const Health::Trouble& trouble = recent.troubles[index];
    const auto reaches = [&](std::uint64_t share) {
      if (cause == Cause::no_allocations) return trouble.runs == recent.runs;
      return is_conclusive(cause) || trouble.bytes > recent.bytes / share;
    };
    if (trouble.runs == 0 || !reaches(notable_share)) continue;
    Diagnosis& diagnosis = all.emplace_back();
    diagnosis.finding = finding_of(cause, trouble, options, health, circumstances.pool);
    if (!reaches(serious_share)) continue;
    diagnosis.patience = is_conclusive(cause)            ? 0
                         : cause >= Cause::shape_classes ? patience_for_misfits
                                                         : patience_for_misuse;
  }
  if (health.large_batch) all.push_back({finding_of_large_batch(*health.large_batch)});
  if (auto pile = diagnose_pile(health, circumstances.pool)) all.push_back(*std::move(pile));
  if (auto kernels = diagnose_kernels(circumstances)) all.push_back(*std::move(kernels));
  std::ranges::stable_sort(all, std::greater(), [](const auto& one) { return one.finding.bytes; });
  return all;
}

}  // namespace memplan::detail
