#include "memplan/batch_splitter.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/api/module.h>

#include <mutex>

#include "batch_values.h"
#include "memplan/part_sizer.h"

namespace memplan {
namespace {

using detail::Batch;
using detail::Joiner;
using detail::Places;
using detail::Unsplittable;
using Call = std::vector<c10::IValue>;

constexpr std::int64_t max_checked_rows = 4;
constexpr std::size_t max_verdicts = 1024;

// Freezing removes the attribute, and needs eval() first.
bool is_training(const torch::jit::Module& module) {
  for (const torch::jit::Module& inner : module.modules()) {
    if (inner.attr("training", false).toBool()) return true;
  }
  return false;
}

}  // namespace

class BatchSplitter::State {
 public:
  State(ModelMemory& memory, const torch::jit::Module& module)
      : memory_(memory), module_(module), sizer_(memory) {}

  c10::IValue forward(const Call& inputs);
  std::optional<std::uint64_t> predict(const Call& inputs);

 private:
  /// What checking one kind of call has shown.
  struct Verdict {
    std::string why_not;  ///< Empty if it may be split.
    Places row_lists;
  };

  c10::IValue run(const Call& inputs);
  c10::IValue call(const Call& inputs);
  std::optional<c10::IValue> run_in_parts(const Call& inputs);
  std::uint64_t measure(const Call& copy, c10::IValue& output);
  Places check(const Batch& batch, const std::vector<std::int64_t>& rows, const std::string& kind);
  std::optional<Places> recall(const std::string& kind);
  void remember(const std::string& kind, Verdict verdict);

  ModelMemory& memory_;
  torch::jit::Module module_;
  detail::PartSizer sizer_;
  std::mutex mutex_;  // Guards the verdicts.
  std::map<std::string, Verdict> verdicts_;
};

c10::IValue BatchSplitter::State::call(const Call& inputs) try {
  return module_.forward(inputs);
} catch (const std::exception& error) {
  throw_if_refusal(error);
  throw;
}

c10::IValue BatchSplitter::State::run(const Call& inputs) {
  const Run open = memory_.run(inputs);
  return call(inputs);
}

c10::IValue BatchSplitter::State::forward(const Call& inputs) {
  if (sizer_.is_small(inputs)) return run(inputs);
  std::string why_not;
  try {
    if (std::optional<c10::IValue> joined = run_in_parts(inputs)) return *std::move(joined);
  } catch (const Unsplittable& obstacle) {
    why_not = obstacle.what();
  }
  if (why_not.empty()) return run(inputs);
  try {
    c10::IValue output = run(inputs);
    sizer_.note_unsplit(inputs, why_not);
    return output;
  } catch (const MemoryLimitError&) {
    sizer_.note_unsplit(inputs, why_not);
    throw;
  }
}

std::optional<std::uint64_t> BatchSplitter::State::predict(const Call& inputs) {
  const Batch batch(inputs);
  if (batch.rows() < 2 || sizer_.is_small(inputs)) return memory_.predict(inputs);
  return sizer_.predict(batch.rows(), [&](std::uint64_t count) {
    return batch.part(0, static_cast<std::int64_t>(count));
  });
}

// Empty if the call is small enough to run whole.
std::optional<c10::IValue> BatchSplitter::State::run_in_parts(const Call& inputs) {
  const Batch batch(inputs);
  const std::int64_t rows = batch.rows();
  if (rows < 2) return {};
  if (c10::GradMode::is_enabled()) throw Unsplittable("gradients are on");
  if (is_training(module_)) throw Unsplittable("the model is in training mode");
  batch.require_plain_inputs();
  recall(batch.kind());

  // A call that turns out to run whole, with nothing to measure, waits only for its own run.
  std::optional<Request> request;
  const std::int64_t largest = batch.largest_row();
  const auto open_request = [&] {
    if (!request) request.emplace(memory_.request({rows, batch.elements_with(largest)}, "parts"));
  };
  const std::uint64_t key = std::hash<std::string>()(batch.kind() + batch.sizes_with(largest));
  const auto part =
      static_cast<std::int64_t>(sizer_.rows_in_part(key, rows, [&](std::uint64_t count) {
        open_request();
        c10::IValue output;
        return measure(batch.copy_of(std::vector(count, largest)), output);
      }));
  if (part == rows) return {};

  open_request();
  const auto checked = batch.unlike_rows(std::clamp<std::int64_t>(part, 2, max_checked_rows));
  const std::string kind = batch.kind() + batch.uneven_sizes(checked);
  const std::optional<Places> known = recall(kind);
  Joiner joiner(rows, known ? *known : check(batch, checked, kind));
  for (std::int64_t start = 0; start < rows; start += part) {
    const std::int64_t count = std::min(part, rows - start);
    joiner.add(run(batch.part(start, count)), count);
  }
  return joiner.joined();
}

std::uint64_t BatchSplitter::State::measure(const Call& copy, c10::IValue& output) try {
  return sizer_.peak_bytes_of([&] { output = call(copy); });
} catch (const Error&) {
  throw;
} catch (const std::exception&) {
  throw Unsplittable("the model fails on a part of the batch");
}

// Compares the rows together with the first alone and then the rest.
Places BatchSplitter::State::check(const Batch& batch, const std::vector<std::int64_t>& rows,
                                   const std::string& kind) {
  const Call given = batch.copy_of(rows);
  c10::IValue whole;
  c10::IValue first;
  c10::IValue rest;
  measure(given, whole);
  measure(batch.copy_of({rows.front()}), first);
  measure(batch.copy_of({rows.begin() + 1, rows.end()}), rest);
  try {
    if (!detail::values_agree(c10::ivalue::Tuple::create(given),
                              c10::ivalue::Tuple::create(batch.copy_of(rows)), false)) {
      throw Unsplittable("the model changes its inputs");
    }
    Places row_lists = detail::row_lists_in(first, whole, std::ssize(rows));
    Joiner joiner(std::ssize(rows), row_lists);
    joiner.add(first, 1);
    joiner.add(rest, std::ssize(rows) - 1);
    if (!detail::values_agree(whole, joiner.joined(), true)) {
      throw Unsplittable("the output depends on the other rows of its batch");
    }
    if (joiner.has_unlike_rows()) remember(kind, {.row_lists = row_lists});
    return row_lists;
  } catch (const Unsplittable& obstacle) {
    remember(kind, {.why_not = obstacle.what()});
    throw;
  }
}

// Throws Unsplittable if that was the verdict.
std::optional<Places> BatchSplitter::State::recall(const std::string& kind) {
  const std::lock_guard guard(mutex_);
  const auto found = verdicts_.find(kind);
  if (found == verdicts_.end()) return {};
  if (!found->second.why_not.empty()) throw Unsplittable(found->second.why_not);
  return found->second.row_lists;
}

void BatchSplitter::State::remember(const std::string& kind, Verdict verdict) {
  const std::lock_guard guard(mutex_);
  if (verdicts_.size() >= max_verdicts) verdicts_.clear();
  verdicts_[kind] = std::move(verdict);
}

BatchSplitter::BatchSplitter(ModelMemory& memory, const torch::jit::Module& module)
    : state_(std::make_unique<State>(memory, module)) {}

BatchSplitter::~BatchSplitter() = default;

c10::IValue BatchSplitter::forward(const std::vector<c10::IValue>& inputs) {
  return state_->forward(inputs);
}

std::optional<std::uint64_t> BatchSplitter::predict(const std::vector<c10::IValue>& inputs) {
  return state_->predict(inputs);
}

}  // namespace memplan
