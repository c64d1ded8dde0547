#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "memplan/model_memory.h"

// What splitting a batch needs in any language. None of it is public.

namespace memplan::detail {

MEMPLAN_API bool splits_batches(const ModelMemory& memory);

/// Of a tensor's largest value, the share by which rounding may set a part apart from the whole.
inline double rounding_share_of(c10::ScalarType type) {
  if (!c10::isFloatingType(type) && !c10::isComplexType(type)) return 0;
  return type == c10::kHalf ? 0x1p-8 : type == c10::kBFloat16 ? 0x1p-5 : 1e-5;
}

/// Chooses the parts for one model's calls under split_batches. It goes by runs that it measures on
/// a few rows, and never by estimates, since those change with the traffic and would change the
/// bits of a result. Thread-safe.
class MEMPLAN_API PartSizer {
 public:
  /// The memory must outlive it.
  explicit PartSizer(ModelMemory& its_memory);
  PartSizer(const PartSizer&) = delete;
  PartSizer& operator=(const PartSizer&) = delete;
  ~PartSizer();

  /// True if the call is to run whole, and that is known without measuring.
  bool is_small(Inputs inputs);

  /// The rows of each part but the last, or `rows` if the call is to run whole. Calls whose rows
  /// are alike have the same `row_key`. `measure` gives peak_bytes_of() a call on so many rows.
  std::uint64_t rows_in_part(std::uint64_t row_key, std::uint64_t rows,
                             const std::function<std::uint64_t(std::uint64_t)>& measure);

  /// As ModelMemory::predict, for a call that may be split: one part, and the joined outputs.
  /// `first_rows` gives the inputs of so many of its rows.
  std::optional<std::uint64_t> predict(
      std::uint64_t rows, const std::function<std::vector<c10::IValue>(std::uint64_t)>& first_rows);

  /// The most tensor bytes that `call` holds. No model plans it, counts it or splits inside it.
  std::uint64_t peak_bytes_of(const std::function<void()>& call);

  /// After a call that could not be split has run whole, or was refused. If it was large, a finding
  /// and one warning give `reason`, which continues "... because".
  void note_unsplit(Inputs inputs, const std::string& reason);

  ModelMemory& memory;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace memplan::detail
