#include "admission/grant.h"

#include "admission/gate.h"
#include "memplan/trace.h"

namespace memplan::detail {

Grant& Grant::operator=(Grant&& other) noexcept {
  keep(nullptr, true);
  gate_ = std::exchange(other.gate_, nullptr);
  reservation_ = other.reservation_;
  size_ = other.size_;
  return *this;
}

// Since the grant, others may have been granted more and taken it, or the room may have shrunk.
Pool::Result Grant::take_from_pool(std::uint64_t pool_budget,
                                   const std::function<Pool::Result(std::uint64_t)>& take) const {
  Ledger& ledger = gate_->ledger_;
  for (std::uint64_t ceiling = ledger.pool_ceiling.load(std::memory_order_relaxed);;) {
    const Pool::Result result = take(std::min(pool_budget, ceiling));
    if (result == Pool::Result::granted) ledger.pool.settle_within(ceiling);
    if (result != Pool::Result::over_budget || pool_budget <= ceiling) return result;
    ceiling = std::max(ledger.pool_ceiling.load(std::memory_order_relaxed),
                       ledger.pool.used_bytes() + size_);
  }
}

// Where every mapped page passes for written, an unwritten one would hide other code's memory.
// An arena is poisoned but for its live slices.
[[gnu::no_sanitize_address]] void Grant::prepare(void* memory) const {
  if (!gate_->writes_new_pages_.load(std::memory_order_relaxed)) return;
  const std::uint64_t page_bytes = gate_->system_.page_bytes();
  for (std::uint64_t offset = 0; offset + slot_alignment < size_; offset += page_bytes) {
    static_cast<volatile char*>(memory)[offset] = 0;
  }
}

void Grant::keep(const void* key, bool is_pooled) noexcept {
  Gate* const gate = std::exchange(gate_, nullptr);
  if (gate == nullptr) return;
  Ledger& ledger = gate->ledger_;
  Lock lock(ledger.mutex);
  ledger.granted_bytes = less(ledger.granted_bytes, size_);
  Reservation* const request =
      reservation_ != nullptr && reservation_->is_admitted() ? reservation_ : nullptr;
  try {
    if (key != nullptr) {
      // Another thread may have freed a block just before it was adopted.
      if (const auto [ticket, bytes] = ledger.holdings.shrink(key, 0); ticket != nullptr) {
        ledger.queue.release(*ticket, bytes);
      }
      ledger.holdings.add(key, {{},
                                size_,
                                request,
                                request != nullptr ? &request->holdings_ : nullptr,
                                gate->system_.thread_id(),
                                is_pooled});
    }
  } catch (const std::bad_alloc&) {
    key = nullptr;  // The pool or the meter still counts it, though for nobody.
  }
  if (key == nullptr && request != nullptr) ledger.queue.release(*request, size_);
  if (ledger.queue.has_waits()) gate->decide(lock);
}

}  // namespace memplan::detail
