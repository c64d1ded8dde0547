#pragma once

#include "admission/permit.h"
#include "base/units.h"

namespace memplan::detail {

/// A tensor outside requests that is smaller than this needs only room that nobody holds. It may be
/// made for a request by a thread that memplan cannot see, such as an intra-op thread.
inline constexpr std::uint64_t min_bytes_to_queue = 1 << 20;

/// A tensor outside any request is a request that ends as soon as it has its memory.
class LooseTensor final : public Permit {
 public:
  LooseTensor(Gate& its_gate, std::uint64_t size) : Permit(its_gate, nullptr), size_(size) {}
  Estimate estimate(std::uint64_t /*room*/) override {
    return {.demand = {.bytes = size_, .least_bytes = size_}, .certain_bytes = size_};
  }
  std::string_view name() const override { return "a tensor outside requests"; }
  MemoryLimitError error_for(const Refusal& refusal) override {
    return refusal.error("a tensor of " + in_mebibytes(size_) + " outside any request", "");
  }

 private:
  const std::uint64_t size_;
};

}  // namespace memplan::detail
