#include "worker/arguments.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Dict.h>
#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <c10/util/accumulate.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <map>

#include "memplan/error.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

constexpr std::uint64_t max_inputs_file_bytes = std::uint64_t{4} << 30;

at::ScalarType type_named(const std::string& name) {
  static const std::map<std::string, at::ScalarType> types = {
      {"float32", at::kFloat},     {"float64", at::kDouble}, {"float16", at::kHalf},
      {"bfloat16", at::kBFloat16}, {"int64", at::kLong},     {"int32", at::kInt},
      {"int16", at::kShort},       {"int8", at::kChar},      {"uint8", at::kByte},
      {"bool", at::kBool}};
  return types.at(name);
}

c10::IValue load_saved_object(const std::string& path) {
  const std::string content = read_whole_file(path, max_inputs_file_bytes);
  try {
    return torch::jit::pickle_load(std::vector<char>(content.begin(), content.end()));
  } catch (const std::exception& error) {
    throw Error("cannot load " + path + " as inputs saved by torch.save. It may hold tensors, " +
                "numbers, tuples, lists and plain dicts: " + cause_of(error));
  }
}

// A pickle's containers have no element types, and TorchScript insists on them.
c10::IValue as_type(const c10::IValue& value, const c10::TypePtr& type) {
  if (const auto optional = type->cast<c10::OptionalType>(); optional && !value.isNone()) {
    return as_type(value, optional->getElementType());
  }
  if (const auto list = type->cast<c10::ListType>(); list && (value.isList() || value.isTensor())) {
    c10::impl::GenericList typed(list->getElementType());
    for (const c10::IValue& item :
         value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(value)) {
      typed.push_back(as_type(item, list->getElementType()));
    }
    return typed;
  }
  if (const auto dict = type->cast<c10::DictType>(); dict && value.isGenericDict()) {
    c10::impl::GenericDict typed(dict->getKeyType(), dict->getValueType());
    for (const auto& entry : value.toGenericDict()) {
      typed.insert(entry.key(), as_type(entry.value(), dict->getValueType()));
    }
    return typed;
  }
  if (const auto tuple = type->cast<c10::TupleType>();
      tuple && value.isTuple() && value.toTupleRef().size() == tuple->elements().size()) {
    Arguments items;
    for (const c10::IValue& item : value.toTupleRef().elements()) {
      items.push_back(as_type(item, tuple->elements()[items.size()]));
    }
    return c10::ivalue::Tuple::create(std::move(items));
  }
  return value;
}

bool is_keywords(const c10::IValue& value) {
  return value.isGenericDict() &&
         std::all_of(value.toGenericDict().begin(), value.toGenericDict().end(),
                     [](const auto& entry) { return entry.key().isString(); });
}

Arguments with_keywords(Arguments arguments, const c10::IValue& keywords,
                        const std::vector<c10::Argument>& parameters) {
  if (parameters.empty()) throw Error("this model takes no keyword arguments. Save a tuple");
  auto left = keywords.toGenericDict().copy();
  for (std::size_t index = arguments.size(); index < parameters.size(); ++index) {
    const c10::Argument& parameter = parameters[index];
    if (!left.contains(parameter.name()) && !parameter.default_value()) {
      throw Error("the model needs the argument '" + parameter.name() + "', which the dict lacks");
    }
    arguments.push_back(left.contains(parameter.name()) ? left.at(parameter.name())
                                                        : *parameter.default_value());
    std::ignore = left.erase(parameter.name());
  }
  if (left.empty()) return arguments;
  throw Error("the model has no further argument '" + left.begin()->key().toStringRef() + "'");
}

// A tuple or a list holds the arguments, unless it is itself what the one parameter takes.
// So does a dict, by name, alone or after a tuple.
Arguments unpack(const c10::IValue& saved, const std::vector<c10::Argument>& parameters) {
  const auto takes = [&](c10::TypeKind kind) {
    return !parameters.empty() && parameters[0].type()->kind() == kind;
  };
  const auto may_be_dict = [&](std::size_t index) {
    if (index >= parameters.size()) return false;
    const auto optional = parameters[index].type()->cast<c10::OptionalType>();
    const c10::TypeKind kind =
        (optional ? optional->getElementType() : parameters[index].type())->kind();
    return kind == c10::TypeKind::DictType || kind == c10::TypeKind::AnyType;
  };
  if (is_keywords(saved)) {
    const auto dict = saved.toGenericDict();
    const bool holds_the_dict = may_be_dict(0) && dict.contains(parameters[0].name()) &&
                                dict.at(parameters[0].name()).isGenericDict();
    if (!may_be_dict(0) || holds_the_dict) return with_keywords({}, saved, parameters);
  } else if (saved.isTuple()) {
    const auto& items = saved.toTupleRef().elements();
    if (items.size() == 2 && items[0].isTuple() && is_keywords(items[1]) && !may_be_dict(1)) {
      return with_keywords(items[0].toTupleRef().elements().vec(), items[1], parameters);
    }
    if (!takes(c10::TypeKind::TupleType) || items.empty() || items[0].isTuple()) return items.vec();
  } else if (saved.isList()) {
    const auto items = saved.toListRef();
    if (!takes(c10::TypeKind::ListType) || (!items.empty() && items[0].isList()))
      return items.vec();
  }
  return {saved};
}

}  // namespace

ArgumentSource::ArgumentSource(const Job& job, const Model& model)
    : parameters_(model.parameters), seed_(job.seed) {
  std::ranges::transform(job.dtypes, std::back_inserter(types_), type_named);
  for (const std::string& path : job.input_files) {
    const c10::IValue saved = load_saved_object(path);
    try {
      saved_.push_back(fit_to_parameters(unpack(saved, parameters_)));
    } catch (const Error& error) {
      throw Error(path + ": " + error.what());
    }
  }
}

// Integers are 0 or 1, which suits a token, a token type and a mask alike.
void ArgumentSource::make_values(const std::vector<std::int64_t>& elements) {
  const at::Generator generator = at::detail::createCPUGenerator(seed_);
  values_.clear();
  for (const at::ScalarType type : types_) {
    const std::int64_t count = elements.at(values_.size());
    values_.push_back(at::isFloatingType(type) ? at::randn({count}, generator).to(type)
                                               : at::randint(2, {count}, generator).to(type));
  }
}

Arguments ArgumentSource::arguments_of(const nlohmann::json& request, bool is_meta) const {
  if (request.is_number()) return saved_.at(request);
  Arguments arguments;
  for (std::size_t index = 0; index < types_.size(); ++index) {
    const auto shape = request[index].get<std::vector<std::int64_t>>();
    arguments.emplace_back(
        is_meta ? at::empty(shape, at::dtype(types_[index]).device(c10::kMeta))
                : values_.at(index).narrow(0, 0, c10::multiply_integers(shape)).view(shape));
  }
  return fit_to_parameters(std::move(arguments));
}

Arguments ArgumentSource::fit_to_parameters(Arguments arguments) const {
  if (parameters_.empty()) return arguments;
  const auto required = static_cast<std::size_t>(std::ranges::count_if(
      parameters_, [](const c10::Argument& parameter) { return !parameter.default_value(); }));
  if (arguments.size() < required || arguments.size() > parameters_.size()) {
    std::string names;
    for (const auto& parameter : parameters_)
      names += (names.empty() ? "" : ", ") + parameter.name();
    throw Error("the model takes (" + names + "), but the number of inputs given is " +
                std::to_string(arguments.size()) + ". Give one --input for each");
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    arguments[index] = as_type(arguments[index], parameters_[index].type());
  }
  return arguments;
}

}  // namespace memplan::cli
