// Splitting for Python's values, which memplan/_splitter.py opens and builds.

#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include "binding.h"
#include "memplan/splitting.h"

namespace memplan::python {
namespace {

using detail::Value;
using Call = std::pair<py::tuple, py::dict>;

Value read_value(const py::object& open, py::handle given, std::string key, int depth = 0) {
  if (depth > Value::max_depth) throw detail::Unsplittable("its values are nested too deeply");
  auto [kind, text, content, build] =
      open(given).cast<std::tuple<int, std::string, py::object, py::object>>();
  Value value{static_cast<Value::Kind>(kind), std::move(key), std::move(text)};
  value.origin = std::make_shared<py::object>(std::move(build));
  if (value.kind == Value::Kind::tensor) value.tensor = THPVariable_Unpack(content.ptr());
  if (value.kind != Value::Kind::list && value.kind != Value::Kind::container) return value;
  for (const auto& [its_key, item] : content.cast<py::dict>()) {
    value.items.push_back(
        read_value(open, item, "[" + py::repr(its_key).cast<std::string>() + "]", depth + 1));
  }
  return value;
}

py::object build(const Value& value) {
  py::list parts;
  if (value.tensor.defined())
    parts.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(value.tensor)));
  for (const Value& item : value.items) parts.append(build(item));
  return (*static_cast<const py::object*>(value.origin.get()))(parts);
}

/// `host` is a _Call of memplan/_splitter.py.
class PythonCall final : public detail::SplitCall {
 public:
  PythonCall(py::object host, Call call)
      : host_(std::move(host)),
        call_(std::move(call)),
        inputs_(as_inputs(call_.first, call_.second)) {}

  Inputs inputs() const override { return inputs_; }
  Value read() const override {
    Value both = read_value(host_.attr("open"), py::cast(call_), {});
    for (Value& group : both.items) group.key.clear();
    return both;
  }
  void require_inference() const override { throw_if_any(host_.attr("obstacle")()); }
  Value serve_part(const Value& part) override {
    const auto [given, obstacle] =
        host_.attr("serve_part")(build(part)).cast<std::pair<py::object, py::object>>();
    throw_if_any(obstacle);
    return read_value(host_.attr("open"), given, {});
  }
  void serve_whole() override { output = host_.attr("serve")(call_.first, call_.second); }

  py::object output;

 private:
  static void throw_if_any(const py::object& obstacle) {
    if (!obstacle.is_none()) throw detail::Unsplittable(obstacle.cast<std::string>());
  }

  const py::object host_;
  const Call call_;
  const c10::IValue inputs_;
};

// `make_call` gives a tuple and a dict, which must live for as long as their capsule is read.
auto inputs_from(const auto& make_call) {
  return [&make_call, call = Call()](const auto& from) mutable {
    call = make_call(from).template cast<Call>();
    return std::vector<c10::IValue>{as_inputs(call.first, call.second)};
  };
}

}  // namespace

void bind_batches(py::module_& module) {
  using detail::PartSizer;
  module.def("largest", [](const ModelMemory& memory, const py::function& make_call,
                           std::uint64_t at_most, std::optional<std::uint64_t> bytes) {
    return memory.largest(inputs_from(make_call), at_most, bytes);
  });
  module.def("splits_batches", detail::splits_batches);
  py::class_<PartSizer>(module, "PartSizer", py::module_local())
      .def(py::init<ModelMemory&>(), py::keep_alive<1, 2>())
      .def("serve",
           [](PartSizer& self, const py::object& host, const Call& given, std::int64_t identity) {
             PythonCall call(host, given);
             call.identity = identity;
             const std::optional<Value> joined = serve_in_parts(self, call);
             return joined ? build(*joined) : call.output;
           })
      .def("predict", [](PartSizer& self, const py::object& host, const Call& given) {
        return predict_in_parts(self, PythonCall(host, given), inputs_from(build));
      });
}

}  // namespace memplan::python
