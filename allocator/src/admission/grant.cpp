#include "admission/grant.h"

#include "admission/gate.h"
#include "memplan/trace.h"

namespace memplan::detail {

Grant& Grant::operator=(Grant&& other) noexcept {
  keep(nullptr, true);
  gate_ = std::exchange(other.gate_, nullptr);
  permit_ = other.permit_;
  size_ = other.size_;
  spilled_ = other.take_spilled();
  return *this;
}

// Since the grant, others may have been granted more and taken it, or the room may have shrunk.
Pool::Result Grant::take_from_pool(Pool& pool, std::uint64_t pool_budget,
                                   const std::function<Pool::Result(std::uint64_t)>& take) const {
  const std::atomic<std::uint64_t>& published = gate_->room_.pool_ceiling;
  for (std::uint64_t ceiling = published.load(std::memory_order_relaxed);;) {
    const Pool::Result result = take(std::min(pool_budget, ceiling));
    if (result == Pool::Result::granted) pool.settle_within(ceiling);
    if (result != Pool::Result::over_budget || pool_budget <= ceiling) return result;
    ceiling = std::max(published.load(std::memory_order_relaxed), pool.used_bytes() + size_);
  }
}

// Where every mapped page passes for written, an unwritten one would hide other code's memory.
void Grant::prepare(void* memory) const {
  if (gate_->writes_new_pages_.load(std::memory_order_relaxed)) gate_->write_pages(memory, size_);
}

void Grant::keep(const void* key, bool is_pooled) noexcept {
  Gate* const gate = std::exchange(gate_, nullptr);
  if (gate == nullptr) return;
  const std::lock_guard guard(gate->mutex_);
  gate->room_.meter.note_served(size_);
  Permit* const permit = permit_ != nullptr && permit_->is_open() ? permit_ : nullptr;
  const bool is_held = key != nullptr && gate->hold(key, {{}, size_, permit, is_pooled});
  if (is_held && !is_pooled)
    gate->room_.meter.unpooled_bytes.fetch_add(size_, std::memory_order_relaxed);
  if (!is_held && permit != nullptr)
    gate->queue_.count_held(*permit, -static_cast<std::int64_t>(size_));
  gate->decide_for_waits();
}

}  // namespace memplan::detail
