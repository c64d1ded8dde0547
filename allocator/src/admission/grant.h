#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "pool/pool.h"

namespace memplan::detail {

class Gate;
class Permit;

/// What a tensor asks of the gate.
enum class Need : std::uint8_t {
  memory,
  optional,  ///< It gets an empty grant in place of a wait or a file.
  idle,      ///< Its plan has better uses for the memory, if its request is spilling.
};

/// The room for one allocation, from the gate's consent until the memory exists. For a tensor that
/// is spilled it is empty, and brings the block itself.
class Grant {
 public:
  Grant() = default;
  Grant(Grant&& other) noexcept { *this = std::move(other); }
  Grant& operator=(Grant&& other) noexcept;
  ~Grant() { keep(nullptr, true); }
  explicit operator bool() const { return gate_ != nullptr; }
  /// The caller owns the block, if there is one.
  void* take_spilled() { return std::exchange(spilled_, nullptr); }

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
  void* spilled_ = nullptr;
};

}  // namespace memplan::detail
