#include "memplan/part_sizer.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <bit>
#include <unordered_map>

#include "measuring.h"
#include "read_inputs.h"
#include "run/model_state.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// It bounds the table at about 200 kB.
constexpr std::size_t max_measurements = 4096;

/// The owner of one run, which has no plan, and so counts every byte.
class MeasuredRunOwner final : public RunOwner {
 public:
  using RunOwner::RunOwner;

  RunSetup prepare(const RunShape& /*shape*/) override { return {}; }
  void finish(const RunShape& /*shape*/, RunReport& run) override {
    peak_bytes = run.tally.peak_bytes;
  }

  std::uint64_t peak_bytes = 0;
};

}  // namespace

struct PartSizer::State {
  explicit State(ModelState& its_model) : model(its_model) {}

  PartBudget budget();

  ModelState& model;
  ForkSafeMutex mutex;  // Guards the two below.
  std::optional<std::uint64_t> first_room;
  std::unordered_map<std::uint64_t, std::uint64_t> measurements;
};

// The room changes with the load, so only the first that is seen counts.
PartBudget PartSizer::State::budget() {
  if (const auto bytes = model.limits().part_bytes) return {*bytes};
  Gate& gate = model.runtime().gate;
  if (!gate.has_limit()) return PartBudget::automatic({}, at::get_num_threads());
  Lock lock(mutex);
  if (!first_room) {
    lock.unlock();
    const std::uint64_t room = gate.room();
    lock.lock();
    first_room = first_room.value_or(room);
  }
  return PartBudget::automatic(first_room, 1);
}

bool splits_batches(const ModelMemory& memory) {
  return state_of(memory).limits().splits_batches;
}

PartSizer::PartSizer(ModelMemory& its_memory)
    : memory(its_memory), state_(std::make_unique<State>(state_of(memory))) {}

PartSizer::~PartSizer() = default;

bool PartSizer::is_small(Inputs inputs) {
  if (is_measuring_a_call || !state_->model.limits().splits_batches) return true;
  const std::optional<std::uint64_t> bytes = state_->model.predict(read_inputs(inputs));
  const std::uint64_t budget = state_->budget().bytes;
  return bytes && *bytes <= budget / 2;
}

std::uint64_t PartSizer::rows_in_part(std::uint64_t row_key, std::uint64_t rows,
                                      const std::function<std::uint64_t(std::uint64_t)>& measure) {
  mix(row_key, at::get_num_threads());
  mix(row_key, c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU) ? 0 : 1);
  return detail::rows_in_part(rows, state_->budget(), [&](std::uint64_t count) {
    std::uint64_t key = row_key;
    mix(key, count);
    auto& measurements = state_->measurements;
    Lock lock(state_->mutex);
    if (const auto found = measurements.find(key); found != measurements.end()) {
      return found->second;
    }
    lock.unlock();
    const std::uint64_t bytes = measure(count);
    lock.lock();
    if (measurements.size() >= max_measurements) measurements.clear();
    return measurements.try_emplace(key, bytes).first->second;
  });
}

std::optional<std::uint64_t> PartSizer::predict(
    std::uint64_t rows, const std::function<std::vector<c10::IValue>(std::uint64_t)>& first_rows) {
  ModelState& model = state_->model;
  const auto need = [&](std::uint64_t count) {
    return model.predict(read_inputs(first_rows(count)));
  };
  std::uint64_t part = std::bit_floor(rows);
  if (need(1)) {
    part = detail::rows_in_part(rows, state_->budget(), [&](std::uint64_t count) {
      return need(count).value_or(RunShape::max_dim);
    });
  } else {
    // The rows have never varied, so only the shapes that were served are known.
    if (need(rows)) return need(rows);
    while (part > 1 && !need(part)) part /= 2;
  }
  const RunShape shape = read_inputs(first_rows(part));
  const std::optional<std::uint64_t> bytes = model.predict(shape);
  if (!bytes || part == rows) return bytes;
  const std::shared_ptr<const Schedule> schedule = model.store().choose(shape).schedule;
  if (!schedule) return {};
  return *bytes + schedule->output_bytes * ((rows + part - 1) / part);
}

std::uint64_t PartSizer::peak_bytes_of(const std::function<void()>& call) {
  struct Measuring {
    const bool before = std::exchange(is_measuring_a_call, true);
    ~Measuring() { is_measuring_a_call = before; }
  } const measuring;
  const ModelState& model = state_->model;
  const auto owner = std::make_shared<MeasuredRunOwner>(model.runtime(), model.options());
  Run run(open_run(owner, read_inputs({}), Nesting::starts));
  call();
  run.close();
  return owner->peak_bytes;
}

void PartSizer::note_unsplit(Inputs inputs, const std::string& reason) {
  const std::optional<std::uint64_t> bytes = state_->model.predict(read_inputs(inputs));
  if (bytes && *bytes <= state_->budget().bytes) return;
  state_->model.note_batch({.bytes = bytes.value_or(0), .why_not_split = printable(reason)});
}

}  // namespace memplan::detail
