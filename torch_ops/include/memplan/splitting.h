#pragma once

#include <ATen/core/Tensor.h>

#include <stdexcept>

#include "memplan/part_sizer.h"

// split_batches for any language. None of it is public.

namespace memplan::detail {

/// A call must run whole. The text continues "... because".
class MEMPLAN_API Unsplittable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A call's inputs or its output. A language reads its own values into this, and builds them again.
struct Value {
  enum class Kind : std::uint8_t { tensor, list, container, number, plain, other };
  static constexpr int max_depth = 16;

  Kind kind = Kind::container;
  std::string key;   ///< In its container, as Python would index it: "['boxes']".
  std::string text;  ///< It tells numbers and plain values apart. For any other, it names the type.
  at::Tensor tensor;
  std::vector<Value> items;
  std::shared_ptr<void> origin;  ///< What the language needs to build it, or its like.
  bool has_rows = false;         ///< The splitter's own note, on a tensor or a list.
};

/// One call of a model, in its own language.
class SplitCall {
 public:
  virtual ~SplitCall() = default;
  virtual Inputs inputs() const = 0;
  virtual Value read() const = 0;
  /// Throws Unsplittable if the model is in no state to serve parts.
  virtual void require_inference() const = 0;
  /// Calls the model in a run. Its own errors become Unsplittable, and a refusal passes.
  virtual Value serve_part(const Value& inputs) = 0;
  /// Keeps its result.
  virtual void serve_whole() = 0;

  /// Calls with the same identity, and rows of the same sizes, need the same memory.
  std::uint64_t identity = 0;
};

/// The joined outputs of a call's parts. Empty once it has been served whole.
MEMPLAN_API std::optional<Value> serve_in_parts(PartSizer& sizer, SplitCall& call);

/// As ModelMemory::predict. `inputs_of` gives the Inputs that a value stands for.
MEMPLAN_API std::optional<std::uint64_t> predict_in_parts(
    PartSizer& sizer, const SplitCall& call,
    const std::function<std::vector<c10::IValue>(const Value&)>& inputs_of);

}  // namespace memplan::detail
