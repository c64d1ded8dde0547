#include "run/recorder.h"

namespace memplan::detail {

template <class Append>
void Recorder::record(Append append) noexcept {
  if (!trace_) return;
  try {
    append();
    if (trace_->events.size() <= max_events_) return;
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost trace must not fail the run.
  }
  trace_.reset();
  live_.clear();
}

std::uint32_t Recorder::current_origin() {
  Origin origin = origins_ != nullptr ? origins_->current() : Origin{};
  const auto [entry, is_new] = origin_ids_.try_emplace(
      {origin.op, origin.module}, static_cast<std::uint32_t>(trace_->origins.size()));
  if (is_new) trace_->origins.push_back(std::move(origin));
  return entry->second;
}

std::optional<OperatorSigns> Recorder::signs() const {
  return origins_ != nullptr ? std::optional(origins_->signs()) : std::nullopt;
}

std::optional<Trace> Recorder::take() {
  if (trace_ && origins_ != nullptr) trace_->kernels = origins_->signs().kernels;
  return std::move(trace_);
}

void Recorder::allocated(const void* pointer, std::uint64_t size) noexcept {
  record([&] {
    const auto id = static_cast<std::uint32_t>(trace_->allocations.size());
    trace_->allocations.push_back({size, current_origin()});
    trace_->events.push_back({Event::Kind::allocate, id});
    const std::uint64_t call = origins_ != nullptr ? origins_->current_call() : 0;
    if (std::exchange(last_call_, call) != call || call == 0) trace_->calls.push_back(id);
    live_[pointer] = id;
  });
}

void Recorder::freed(const void* pointer) noexcept {
  record([&] {
    if (const auto entry = live_.extract(pointer)) {
      trace_->events.push_back({Event::Kind::free, entry.mapped()});
    }
  });
}

void Recorder::entered(std::uint32_t node) noexcept {
  record([&] { trace_->events.push_back({Event::Kind::node, node}); });
}

}  // namespace memplan::detail
