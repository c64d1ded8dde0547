#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <unordered_map>

#include "admission/ticket.h"
#include "base/system.h"

namespace memplan::detail {

/// Who holds each large tensor and arena, so that a free on any thread finds its request. What no
/// request holds is put down to the thread that made it, or that ended its request: that thread
/// cannot free it while it waits. The gate's lock guards it.
class Holdings {
 public:
  struct Holding : boost::intrusive::list_base_hook<> {
    std::uint64_t size = 0;
    Ticket* ticket = nullptr;
    boost::intrusive::list<Holding>* list = nullptr;  ///< Of all that the ticket holds.
    System::ThreadId thread = 0;                      ///< Without a ticket. Zero if inherited.
    bool is_pooled = true;
  };
  using List = boost::intrusive::list<Holding>;

  /// What a thread stops when it waits.
  struct Thread {
    std::uint64_t bytes = 0;
    std::uint64_t requests = 0;  ///< Of an event loop that it runs.
  };

  /// These two need no lock. Relaxed: whatever passes a pointer to another thread publishes them.
  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }
  const std::atomic<std::uint64_t>& unpooled_bytes() const { return unpooled_bytes_; }
  std::uint64_t inherited_bytes() const { return inherited_bytes_; }

  /// Throws std::bad_alloc, and changes nothing.
  void add(const void* key, const Holding& holding) {
    Thread* const thread = holding.ticket == nullptr ? &threads_[holding.thread] : nullptr;
    Holding& added = holdings_[key] = holding;
    if (thread != nullptr) thread->bytes += added.size;
    if (added.list != nullptr) added.list->push_back(added);
    count_.store(holdings_.size(), std::memory_order_relaxed);
    if (!added.is_pooled) unpooled_bytes_.fetch_add(added.size, std::memory_order_relaxed);
  }

  /// Cuts a holding down to `size`, or with 0 removes it. Returns its ticket, and the bytes freed.
  std::pair<Ticket*, std::uint64_t> shrink(const void* key, std::uint64_t size) {
    const auto found = holdings_.find(key);
    if (found == holdings_.end() || found->second.size <= size) return {};
    Holding& holding = found->second;
    const std::pair result(holding.ticket, std::exchange(holding.size, size) - size);
    if (!holding.is_pooled) unpooled_bytes_.fetch_sub(result.second, std::memory_order_relaxed);
    if (holding.ticket == nullptr && holding.thread == 0) inherited_bytes_ -= result.second;
    if (holding.ticket == nullptr) take_from(holding.thread, {.bytes = result.second});
    if (size > 0) return result;
    if (holding.list != nullptr) holding.list->erase(holding.list->iterator_to(holding));
    holdings_.erase(found);
    count_.store(holdings_.size(), std::memory_order_relaxed);
    return result;
  }

  /// For a request that ends.
  void pass_to_thread(List& list, System::ThreadId thread) noexcept {
    for (; !list.empty(); list.pop_front()) {
      Holding& holding = list.front();
      holding.ticket = nullptr;
      holding.list = nullptr;
      holding.thread = thread;
      thread == 0 ? void(inherited_bytes_ += holding.size) : give_to(thread, {holding.size});
    }
  }

  /// For a child of fork(), where no request goes on.
  void inherit() noexcept {
    for (auto& [key, holding] : holdings_) {
      if (holding.list != nullptr) pass_to_thread(*holding.list, 0);
    }
    threads_.clear();
  }

  Thread of(System::ThreadId thread) const {
    const auto found = threads_.find(thread);
    return found != threads_.end() ? found->second : Thread{};
  }
  // Without heap the thread seems to stop less than it does, which only makes a refusal later.
  void give_to(System::ThreadId thread, Thread part) noexcept try {
    threads_[thread].bytes += part.bytes;
    threads_[thread].requests += part.requests;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  void take_from(System::ThreadId thread, Thread part) noexcept {
    const auto found = threads_.find(thread);
    if (found == threads_.end()) return;
    Thread& whole = found->second;
    whole.bytes -= std::min(whole.bytes, part.bytes);
    whole.requests -= std::min(whole.requests, part.requests);
    if (whole.bytes == 0 && whole.requests == 0) threads_.erase(found);
  }

 private:
  std::unordered_map<const void*, Holding> holdings_;
  std::unordered_map<System::ThreadId, Thread> threads_;
  std::uint64_t inherited_bytes_ = 0;
  std::atomic<std::size_t> count_{0};
  std::atomic<std::uint64_t> unpooled_bytes_{0};
};

}  // namespace memplan::detail
