#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "pool/pool.h"

namespace memplan::detail {

class Gate;
class Permit;

/// The room for one allocation, from the gate's consent until the memory exists.
class Grant {
 public:
  Grant() = default;
  Grant(Grant&& other) noexcept { *this = std::move(other); }
  Grant& operator=(Grant&& other) noexcept;
  ~Grant() { keep(nullptr, true); }
  explicit operator bool() const { return gate_ != nullptr; }

  /// Calls `take` with a budget for the pool.
  Pool::Result take_from_pool(Pool& pool, std::uint64_t pool_budget,
                              const std::function<Pool::Result(std::uint64_t)>& take) const;
  /// Counts the allocation until shrink() is called with the same key. Null gives the room back.
  void keep(const void* key, bool is_pooled) noexcept;
  /// For memory that was just taken, before keep().
  void prepare(void* memory) const;

 private:
  friend class Gate;

  Grant(Gate& gate, Permit* permit, std::uint64_t size)
      : gate_(&gate), permit_(permit), size_(size) {}

  Gate* gate_ = nullptr;
  Permit* permit_ = nullptr;
  std::uint64_t size_ = 0;
};

}  // namespace memplan::detail
