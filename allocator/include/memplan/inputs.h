#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

#include <cstddef>
#include <cstdint>

#include "memplan/export.h"

namespace memplan {

/// The arguments given to forward. Only their shapes, dtypes and strides are read, and the
/// arguments that are numbers.
using Inputs = c10::ArrayRef<c10::IValue>;

namespace detail {

class RunShape;

/// Calls `visit(key, item)` for the items of a tuple, a list or a dict, until that returns false.
void for_each_item(const c10::IValue& container, const auto& visit) {
  if (container.isGenericDict()) {
    for (const auto& entry : container.toGenericDict()) {
      if (!visit(entry.key(), entry.value())) return;
    }
    return;
  }
  const c10::ArrayRef<c10::IValue> items =
      container.isList() ? container.toListRef() : container.toTupleRef().elements().asArrayRef();
  for (std::int64_t index = 0; index < std::ssize(items); ++index) {
    if (!visit(c10::IValue(index), items[index])) return;
  }
}

/// Sums a call's arguments up into its shape. A reader visits them depth first: for each value it
/// calls take_value(), and then one of the others. Saved plans hold the digest that results, so it
/// uses nothing that varies between processes or versions.
class MEMPLAN_API ShapeBuilder {
 public:
  /// Containers can hold themselves, and a long one should not slow the request down.
  static constexpr int max_depth = 8;
  static constexpr std::size_t max_values = 4096;

  explicit ShapeBuilder(RunShape& shape) : shape_(shape) {}

  /// False once max_values have been taken, and the reader should stop.
  bool take_value() {
    if (values_left_ == 0) return false;
    --values_left_;
    return true;
  }
  std::size_t values_left() const { return values_left_; }

  void add_tensor(const c10::TensorImpl& tensor);
  void add_flag(bool flag);
  void add_none();
  /// A value that sizes might follow, such as a number or a text.
  void add_unread();
  /// A list of such values is data, and its length a size.
  void add_data_list(std::size_t length);
  /// `add_parts` adds what the object holds, of which only the tensors' dimensions are kept.
  void add_object(c10::function_ref<void()> add_parts);

  /// The items follow each of these.
  void begin_tuple();
  void begin_list(std::size_t length);
  void begin_dict();

  /// Besides add_unread(), for an argument that is itself a number.
  void note_number(double number);

 private:
  RunShape& shape_;
  std::size_t values_left_ = max_values;
};

/// Arguments that another language holds. A capsule of one stands for all of a call's Inputs, so
/// nothing is converted. It is read on the calling thread, before the call can wait.
class MEMPLAN_API HostInputs : public torch::CustomClassHolder {
 public:
  virtual void read(ShapeBuilder& builder) const = 0;
};

}  // namespace detail
}  // namespace memplan
