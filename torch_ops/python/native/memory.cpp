// ModelMemory for Python. The package turns the dicts and tuples from here into its own classes.

#include <pybind11/stl.h>

#include "binding.h"
#include "memplan/bindings.h"
#include "memplan/files.h"
#include "memplan/hooks.h"
#include "memplan/option_value.h"
#include "memplan/verify.h"

namespace memplan::python {
namespace {

auto without_gil(auto call) {
  const WithoutGil released;
  return call();
}

detail::OptionValue option_value(const std::string& name, py::handle value) {
  if (value.is_none() && detail::takes_setting(name)) return std::string();
  if (py::isinstance<py::bool_>(value)) return value.cast<bool>();
  if (py::isinstance<py::int_>(value)) {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow != 0) throw Error("the option " + name + " is out of range");
    return number;
  }
  if (py::isinstance<py::float_>(value)) return value.cast<double>();
  if (py::isinstance<py::str>(value)) return value.cast<std::string>();
  throw Error("the option " + name + " has a value of the wrong type");
}

std::shared_ptr<ModelMemory> make_memory(const py::dict& given) {
  Options options;
  for (const auto& [key, value] : given) {
    const auto name = key.cast<std::string>();
    detail::set_option(options, name, option_value(name, value));
  }
  return without_gil([&] { return std::make_shared<ModelMemory>(std::move(options)); });
}

py::dict stats_of(const ModelMemory& memory) {
  const Stats stats = without_gil([&] { return memory.stats(); });
  py::dict fields;
#define MEMPLAN_STAT(type, name, kind, meaning) fields[#name] = stats.name;
#include "memplan/stat_list.h"
#undef MEMPLAN_STAT
  return fields;
}

// Its JSON, and its text.
py::tuple explanation_of(const auto& explain) {
  const Explanation explanation = without_gil(explain);
  return py::make_tuple(explanation.to_json(), py::bytes(explanation.to_string()));
}

// For each plan: its inputs, arena and bound.
auto describe_plans(const ModelMemory& memory) {
  std::vector<std::tuple<std::string, std::uint64_t, std::uint64_t>> rows;
  for (const Plan& plan : memory.plans()) {
    rows.emplace_back(to_string(plan.trace.shape), verify_plan(plan),
                      lower_bound_of(buffers_of(plan.trace)));
  }
  return rows;
}

}  // namespace

void bind_memory(py::module_& module) {
  const py::call_guard<WithoutGil> unlocked;
  py::class_<ModelMemory, std::shared_ptr<ModelMemory>>(module, "Memory", py::module_local())
      .def(py::init(&make_memory))
      .def_property_readonly("is_enabled",
                             [](const ModelMemory& self) { return self.options().enabled; })
      .def_property_readonly("has_limits", detail::has_limits)
      .def_property_readonly("name", [](const ModelMemory& self) { return self.options().name; })
      .def("predict",
           [](const ModelMemory& self, const py::tuple& positional, const py::dict& named) {
             return self.predict(as_inputs(positional, named));
           })
      .def("stats", stats_of)
      .def("explain",
           [](const ModelMemory& self) { return explanation_of([&] { return self.explain(); }); })
      .def("plans", describe_plans, unlocked)
      .def("wait_for_plans", &ModelMemory::wait_for_plans, unlocked)
      .def("trim", &ModelMemory::trim, unlocked)
      .def(
          "save", [](ModelMemory& self, const std::string& path) { self.save(path); }, unlocked)
      .def(
          "load",
          [](ModelMemory& self, const std::string& path) {
            LoadResult result = self.load(path);
            return std::pair(result.loaded, std::move(result.skipped));
          },
          unlocked)
      .def(
          "plan_text",
          [](const ModelMemory& self) { return format_plan_file(detail::content_to_store(self)); },
          unlocked)
      .def(
          "add_plan_text",
          [](ModelMemory& self, const std::string& text) {
            detail::add_content(self, parse_plan_file(text));
          },
          unlocked);
  module.def("explain", [] { return explanation_of(&explain); });
  module.def("memory_in", [](py::handle script_object) {
    return detail::receive_memory([&] { script_object.attr("hand_over")(); });
  });
}

}  // namespace memplan::python
