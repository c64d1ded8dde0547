#include "memplan/splitting.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <map>
#include <set>

#include "memplan/hooks.h"
#include "rows.h"

namespace memplan::detail {
namespace {

/// While it lives, it watches the calling thread for operators whose results follow from the whole
/// batch in a way that few rows may not show. At its end, the generators are as it found them.
class OperatorWatch {
 public:
  OperatorWatch()
      : handle_(
            at::addThreadLocalCallback(at::RecordFunctionCallback(on_call).needsInputs(true).scopes(
                {at::RecordScope::FUNCTION}))),
        outer_(std::exchange(current, this)) {}
  OperatorWatch(const OperatorWatch&) = delete;
  OperatorWatch& operator=(const OperatorWatch&) = delete;
  ~OperatorWatch() {
    current = outer_;
    at::removeCallback(handle_);
    for (auto& [generator, state] : states_) {
      const std::lock_guard guard(generator.mutex());
      generator.set_state(state);
    }
  }

  void require_none() const {
    if (!states_.empty()) throw Unsplittable("the model draws random numbers");
    if (quantises_) throw Unsplittable("the model quantises dynamically, over all its rows");
  }

 private:
  static std::unique_ptr<at::ObserverContext> on_call(const at::RecordFunction& call) {
    if (current == nullptr) return nullptr;
    const std::string_view name = call.name();
    const auto has = [&](const char* word) { return name.find(word) != name.npos; };
    current->quantises_ |= (has("quantize") && has("dynamic") && !has("fp16")) ||
                           has("choose_qparams") || name.starts_with("aten::quantized_lstm") ||
                           name.starts_with("aten::quantized_gru");
    // An operator that draws has an argument of this name, which is seldom given.
    const auto inputs = call.inputs();
    const auto may_be = [](const c10::IValue& one) { return one.isNone() || one.isGenerator(); };
    if (std::ranges::none_of(inputs, may_be) || has("rrelu")) return nullptr;
    const auto schema = call.operator_schema();
    const auto place = schema ? schema->argumentIndexWithName("generator") : std::nullopt;
    if (!place) return nullptr;
    at::Generator generator = inputs[*place].isGenerator() ? inputs[*place].toGenerator()
                                                           : at::detail::getDefaultCPUGenerator();
    if (std::ranges::count(current->states_, generator, &State::first) > 0) return nullptr;
    const std::lock_guard guard(generator.mutex());
    current->states_.emplace_back(generator, generator.get_state());
    return nullptr;
  }

  using State = std::pair<at::Generator, at::Tensor>;
  static inline constinit thread_local OperatorWatch* current = nullptr;

  const at::CallbackHandle handle_;
  OperatorWatch* const outer_;
  std::vector<State> states_;
  bool quantises_ = false;
};

// A call on copies of some rows, which counts as no run and leaves no trace. Returns its peak.
std::uint64_t try_rows(PartSizer& sizer, SplitCall& call, const Value& inputs, const Rows& rows,
                       Value& output) {
  const Value given = copy_of(inputs, rows);
  const OperatorWatch watch;
  const std::uint64_t peak = sizer.peak_bytes_of([&] { output = call.serve_part(given); });
  watch.require_none();
  if (!are_equal(given, copy_of(inputs, rows))) throw Unsplittable("the model changes its inputs");
  return peak;
}

// The two extremes, from two parts at least. They are not as many as a part has, so that a list of
// rows can be told from any other.
Rows rows_to_audit(const Extremes& extremes, std::int64_t rows, std::int64_t part) {
  std::set<std::int64_t> chosen = {extremes.least, extremes.most};
  if (extremes.least / part == extremes.most / part)
    chosen.insert(extremes.most < part ? rows - 1 : 0);
  for (std::int64_t row = 0; std::ssize(chosen) == part; ++row) chosen.insert(row);
  return {chosen.begin(), chosen.end()};
}

// Empty if the call is small enough to run whole.
std::optional<Value> split(PartSizer& sizer, SplitCall& call) {
  Value inputs = call.read();
  const std::int64_t rows = mark_rows(inputs);
  if (rows < 2) return {};
  if (c10::GradMode::is_enabled()) throw Unsplittable("gradients are on");
  call.require_inference();
  require_plain(inputs, "input");

  // A call that turns out to run whole, with nothing to measure, waits only for its own run.
  const Extremes extremes = extremes_of(inputs, rows);
  std::optional<Request> request;
  const auto open_request = [&] {
    if (!request) request.emplace(sizer.memory.request({rows, extremes.elements}, "parts"));
  };
  const auto part = static_cast<std::int64_t>(
      sizer.rows_in_part(extremes.key ^ call.identity, rows, [&](std::uint64_t count) {
        open_request();
        Value unused;
        return try_rows(sizer, call, inputs, Rows(count, extremes.most), unused);
      }));
  if (part == rows) return {};

  // The audit comes first, since it alone cannot change the caller's inputs.
  open_request();
  const Rows audited = rows_to_audit(extremes, rows, part);
  Value audit;
  try_rows(sizer, call, inputs, audited, audit);
  Value joined;
  for (std::int64_t start = 0, next = 0; start < rows; start += part) {
    const std::int64_t count = std::min(part, rows - start);
    const Value output = call.serve_part(part_of(inputs, start, count));
    require_plain(output, "output");
    if (start == 0) joined = make_room_for(output, count, audit, std::ssize(audited), rows);
    fill(joined, output, start, count);
    for (; next < std::ssize(audited) && audited[next] < start + count; ++next) {
      if (!row_agrees(joined, audited[next], audit, next))
        throw Unsplittable("the output depends on the other rows of its batch");
    }
  }
  return joined;
}

}  // namespace

std::optional<Value> serve_in_parts(PartSizer& sizer, SplitCall& call) {
  std::string why_not;
  try {
    try {
      if (!sizer.is_small(call.inputs())) {
        if (std::optional<Value> joined = split(sizer, call)) return joined;
      }
    } catch (const Unsplittable& obstacle) {
      why_not = obstacle.what();
    }
    call.serve_whole();
  } catch (...) {
    const std::optional<MemoryLimitError> refusal = latest_refusal();
    if (refusal && refusal->reason == MemoryLimitError::Reason::too_large)
      sizer.note_unsplit(call.inputs(),
                         why_not.empty() ? "even two of its rows are too large" : why_not);
    throw;
  }
  if (!why_not.empty()) sizer.note_unsplit(call.inputs(), why_not);
  return {};
}

std::optional<std::uint64_t> predict_in_parts(
    PartSizer& sizer, const SplitCall& call,
    const std::function<std::vector<c10::IValue>(const Value&)>& inputs_of) {
  if (sizer.is_small(call.inputs())) return sizer.memory.predict(call.inputs());
  Value inputs = call.read();
  const std::int64_t rows = mark_rows(inputs);
  if (rows < 2) return sizer.memory.predict(call.inputs());
  return sizer.predict(rows, [&](std::uint64_t count) {
    return inputs_of(part_of(inputs, 0, static_cast<std::int64_t>(count)));
  });
}

}  // namespace memplan::detail
