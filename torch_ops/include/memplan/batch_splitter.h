#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "memplan/export.h"
#include "memplan/model_memory.h"

namespace torch::jit {
struct Module;
}

namespace memplan {

/// Serves a TorchScript module's forward under split_batches: a call that needs too much runs in
/// parts along its first dimension, each part a run. Any other call is one run, as is every call
/// when the option is off. Keep it for as long as the module serves, since it remembers what it has
/// measured. Thread-safe.
class MEMPLAN_API BatchSplitter {
 public:
  /// `memory` must outlive it.
  BatchSplitter(ModelMemory& memory, const torch::jit::Module& module);
  BatchSplitter(const BatchSplitter&) = delete;
  BatchSplitter& operator=(const BatchSplitter&) = delete;
  ~BatchSplitter();

  /// Throws what the module throws, or MemoryLimitError.
  c10::IValue forward(const std::vector<c10::IValue>& inputs);

  /// As ModelMemory::predict, with a large call's parts and joined outputs in place of one run. It
  /// takes the rows to be independent. Meta tensors will do.
  std::optional<std::uint64_t> predict(const std::vector<c10::IValue>& inputs);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace memplan
