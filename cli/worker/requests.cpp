#include "worker/requests.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Dict.h>
#include <ATen/core/jit_type.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <c10/util/accumulate.h>

#include <boost/container_hash/hash.hpp>
#include <map>
#include <sstream>

#include "memplan/error.h"

namespace memplan::cli {
namespace {

at::ScalarType type_of(const InputSpec& spec) {
  static const std::map<std::string, at::ScalarType> types = {
      {"float32", at::kFloat},     {"float64", at::kDouble}, {"float16", at::kHalf},
      {"bfloat16", at::kBFloat16}, {"int64", at::kLong},     {"int32", at::kInt},
      {"int16", at::kShort},       {"int8", at::kChar},      {"uint8", at::kByte},
      {"bool", at::kBool}};
  return types.at(spec.dtype);
}

// Integers are 0 or 1, which suits a token, a token type and a mask alike.
at::Tensor random_values(at::ScalarType type, const Shape& shape, const at::Generator& generator) {
  return at::isFloatingType(type) ? at::randn(shape, generator).to(type)
                                  : at::randint(2, shape, generator).to(type);
}

// A pickle's containers have no element types, and TorchScript insists on them.
c10::IValue as_type(const c10::IValue& value, const c10::TypePtr& type) {
  if (const auto optional = type->cast<c10::OptionalType>(); optional && !value.isNone()) {
    return as_type(value, optional->getElementType());
  }
  if (const auto list = type->cast<c10::ListType>(); list && (value.isList() || value.isTensor())) {
    c10::impl::GenericList typed(list->getElementType());
    for (const c10::IValue& item : value.isList() ? value.toListRef() : Inputs(value)) {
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

void hash_into(std::size_t& hash, const c10::IValue& value) {
  const auto add_all = [&](const auto& items) {
    for (const c10::IValue& item : items) hash_into(hash, item);
  };
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    const at::Tensor dense = (tensor.has_storage() ? tensor : tensor.to_dense()).contiguous();
    boost::hash_range(hash, dense.sizes().begin(), dense.sizes().end());
    boost::hash_combine(hash, std::hash<std::string_view>()(
                                  {static_cast<const char*>(dense.data_ptr()), dense.nbytes()}));
  } else if (value.isTuple()) {
    add_all(value.toTupleRef().elements());
  } else if (value.isList()) {
    add_all(value.toListRef());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) add_all(Arguments{entry.key(), entry.value()});
  } else if (value.isObject()) {
    add_all(value.toObjectRef().slots());
  } else if (value.isScalar() || value.isString()) {
    boost::hash_combine(hash, c10::IValue::hash(value));
  }
}

}  // namespace

Requests::Requests(const Job& job, const Model& model)
    : parameters_(model.parameters()), seed_(job.seed) {
  for (const std::string& text : job.input_specs) specs_.push_back(parse_input_spec(text));
  for (const std::string& path : job.input_files) {
    const c10::IValue saved = load_saved_object(path);
    try {
      saved_.push_back(fit_to_parameters(unpack(saved, parameters_)));
    } catch (const Error& error) {
      throw Error(path + ": " + error.what());
    }
  }
  if (saved_.empty()) with_shapes(draw_shapes(specs_, seed_, 0), c10::kMeta);
}

void Requests::prepare_stream() {
  const at::Generator generator = at::detail::createCPUGenerator(seed_);
  for (const InputSpec& spec : specs_) {
    values_.push_back(random_values(type_of(spec), {spec.max_elements()}, generator));
  }
}

Arguments Requests::with_shapes(const std::vector<Shape>& shapes, c10::Device device) const {
  Arguments arguments;
  for (const Shape& shape : shapes) {
    const at::ScalarType type = type_of(specs_.at(arguments.size()));
    arguments.emplace_back(device.is_meta()
                               ? at::empty(shape, at::dtype(type).device(device))
                               : random_values(type, shape, at::detail::getDefaultCPUGenerator()));
  }
  return fit_to_parameters(std::move(arguments));
}

bool Requests::is_within_ranges(const std::vector<Shape>& shapes) const {
  return std::ranges::equal(specs_, shapes, [](const InputSpec& spec, const Shape& shape) {
    return std::ranges::equal(spec.dims, shape, [](InputSpec::Dim dim, std::int64_t size) {
      return dim.low <= size && size <= dim.high;
    });
  });
}

Arguments Requests::fit_to_parameters(Arguments arguments) const {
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

Arguments Requests::from_shapes(const std::vector<Shape>& shapes) const {
  Arguments arguments;
  for (const Shape& shape : shapes) {
    const at::Tensor& values = values_[arguments.size()];
    arguments.emplace_back(values.narrow(0, 0, c10::multiply_integers(shape)).view(shape));
  }
  return fit_to_parameters(std::move(arguments));
}

Arguments Requests::at(std::uint64_t index) const {
  if (!saved_.empty()) return saved_[index % saved_.size()];
  return from_shapes(draw_shapes(specs_, seed_, index));
}

std::vector<Arguments> Requests::samples(int count) const {
  if (!saved_.empty()) return saved_;
  std::vector<Arguments> samples;
  for (const auto end : {&InputSpec::Dim::high, &InputSpec::Dim::low}) {
    std::vector<Shape> shapes;
    for (const InputSpec& spec : specs_) {
      shapes.emplace_back();
      for (const InputSpec::Dim& dim : spec.dims) shapes.back().push_back(dim.*end);
    }
    samples.push_back(from_shapes(shapes));
    if (count == 1 || std::ranges::none_of(specs_, &InputSpec::varies)) return samples;
  }
  while (std::ssize(samples) < count) samples.push_back(at(samples.size()));
  return samples;
}

c10::IValue call(const Model::Forward& forward, const Arguments& arguments) {
  try {
    return forward(arguments);
  } catch (const std::exception& error) {
    std::ostringstream message;
    message << "the model failed on the inputs";
    for (const c10::IValue& argument : arguments) {
      if (argument.isTensor()) {
        message << ' ' << argument.toTensor().scalar_type() << argument.toTensor().sizes();
      } else {
        message << ' ' << argument.tagKind();
      }
    }
    throw Error(message.str() + ": " + cause_of(error));
  }
}

std::uint64_t bytes_in(const Arguments& arguments) {
  std::uint64_t bytes = 0;
  for (const c10::IValue& argument : arguments) {
    argument.visit([&](const c10::IValue& part) {
      if (part.isTensor() && part.toTensor().has_storage()) bytes += part.toTensor().nbytes();
      return false;
    });
  }
  return bytes;
}

std::uint64_t hash_output(const c10::IValue& output) {
  std::size_t hash = 0;
  hash_into(hash, output);
  return hash;
}

}  // namespace memplan::cli
