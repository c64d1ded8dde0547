// What Python needs to size batches and their parts.

#include <pybind11/stl.h>

#include "binding.h"
#include "memplan/part_sizer.h"

namespace memplan::python {
namespace {

using detail::PartSizer;

// `make_call` gives a tuple and a dict, which must live for as long as their capsule is read.
auto inputs_from(const py::function& make_call) {
  return [&make_call, call = std::pair<py::tuple, py::dict>()](std::uint64_t n) mutable {
    call = make_call(n).cast<decltype(call)>();
    return std::vector<c10::IValue>{as_inputs(call.first, call.second)};
  };
}

}  // namespace

void bind_batches(py::module_& module) {
  module.def("largest", [](const ModelMemory& memory, const py::function& make_call,
                           std::uint64_t at_most, std::optional<std::uint64_t> bytes) {
    return memory.largest(inputs_from(make_call), at_most, bytes);
  });
  module.def("splits_batches", detail::splits_batches);
  py::class_<PartSizer>(module, "PartSizer", py::module_local())
      .def(py::init<ModelMemory&>(), py::keep_alive<1, 2>())
      .def("is_small",
           [](PartSizer& self, const py::tuple& positional, const py::dict& named) {
             return self.is_small(as_inputs(positional, named));
           })
      .def("rows_in_part",
           [](PartSizer& self, std::uint64_t key, std::uint64_t rows, const py::function& measure) {
             return self.rows_in_part(key, rows, [&](std::uint64_t count) {
               return measure(count).cast<std::uint64_t>();
             });
           })
      .def("predict",
           [](PartSizer& self, std::uint64_t rows, const py::function& first_rows) {
             return self.predict(rows, inputs_from(first_rows));
           })
      .def("peak_bytes_of",
           [](PartSizer& self, const py::function& call) {
             return self.peak_bytes_of([&] { call(); });
           })
      .def("note_unsplit", [](PartSizer& self, const py::tuple& positional, const py::dict& named,
                              const std::string& reason) {
        self.note_unsplit(as_inputs(positional, named), reason);
      });
}

}  // namespace memplan::python
