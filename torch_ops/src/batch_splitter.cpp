// Splitting for TorchScript's values.

#include "memplan/batch_splitter.h"

#include <torch/csrc/jit/api/module.h>

#include "memplan/splitting.h"

namespace memplan {
namespace {

using c10::IValue;
using detail::Value;

Value read_value(const IValue& given, std::string key) {
  using enum Value::Kind;
  Value value{.key = std::move(key), .origin = std::make_shared<IValue>(given)};
  if (given.isTensor()) {
    value.kind = tensor, value.tensor = given.toTensor(), value.text = "Tensor";
  } else if (given.isNone() || given.isScalar() || given.isString() || given.isDevice()) {
    value.kind = given.isScalar() ? number : plain, value.text = c10::str(given);
  } else if (given.isTuple() || given.isList() || given.isGenericDict()) {
    value.kind = given.isList() ? list : container;
    detail::for_each_item(given, [&](const IValue& its_key, const IValue& item) {
      const char* const quote = its_key.isString() ? "'" : "";
      value.items.push_back(read_value(item, c10::str('[', quote, its_key, quote, ']')));
      return true;
    });
  } else {
    value.kind = other, value.text = given.tagKind();
  }
  return value;
}

IValue build(const Value& value) {
  if (value.kind == Value::Kind::tensor) return value.tensor;
  const IValue& origin = *static_cast<const IValue*>(value.origin.get());
  std::vector<IValue> items;
  std::ranges::transform(value.items, std::back_inserter(items), build);
  if (origin.isTuple()) {
    const auto type = origin.toTupleRef().type();
    return type->schema() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                          : c10::ivalue::Tuple::create(std::move(items));
  }
  if (origin.isList()) {
    c10::impl::GenericList list(origin.toList().elementType());
    for (IValue& item : items) list.push_back(std::move(item));
    return list;
  }
  if (!origin.isGenericDict()) return origin;
  const c10::impl::GenericDict dict = origin.toGenericDict().copy();
  for (std::size_t index = 0; const auto& entry : dict) entry.setValue(items[index++]);
  return dict;
}

std::vector<IValue> inputs_of(const Value& inputs) {
  return build(inputs).toTupleRef().elements().vec();
}

class ModuleCall final : public detail::SplitCall {
 public:
  ModuleCall(ModelMemory& memory, torch::jit::Module& module, const std::vector<IValue>& given)
      : memory_(memory), module_(module), given_(given) {}

  Inputs inputs() const override { return given_; }
  Value read() const override { return read_value(c10::ivalue::Tuple::create(given_), {}); }
  // Freezing removes the attribute, and needs eval() first.
  void require_inference() const override {
    for (const torch::jit::Module& inner : module_.modules()) {
      if (inner.attr("training", false).toBool())
        throw detail::Unsplittable("the model is in training mode");
    }
  }
  Value serve_part(const Value& part) override try {
    return read_value(run(inputs_of(part)), {});
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw detail::Unsplittable("the model fails on a part of the batch");
  }
  void serve_whole() override { output = run(given_); }

  IValue output;

 private:
  IValue run(const std::vector<IValue>& arguments) try {
    const Run open = memory_.run(arguments);
    return module_.forward(arguments);
  } catch (const std::exception& error) {
    throw_if_refusal(error);
    throw;
  }

  ModelMemory& memory_;
  torch::jit::Module& module_;
  const std::vector<IValue>& given_;
};

}  // namespace

struct BatchSplitter::State {
  detail::PartSizer sizer;
  torch::jit::Module module;
};

BatchSplitter::BatchSplitter(ModelMemory& memory, const torch::jit::Module& module)
    : state_(new State{detail::PartSizer(memory), module}) {}

BatchSplitter::~BatchSplitter() = default;

IValue BatchSplitter::forward(const std::vector<IValue>& inputs) {
  ModuleCall call(state_->sizer.memory, state_->module, inputs);
  const std::optional<Value> joined = serve_in_parts(state_->sizer, call);
  return joined ? build(*joined) : call.output;
}

std::optional<std::uint64_t> BatchSplitter::predict(const std::vector<IValue>& inputs) {
  const ModuleCall call(state_->sizer.memory, state_->module, inputs);
  return predict_in_parts(state_->sizer, call, inputs_of);
}

}  // namespace memplan
