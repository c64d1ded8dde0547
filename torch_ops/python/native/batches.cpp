// What Python needs to size batches and their parts.

#include <pybind11/stl.h>

#include "binding.h"
#include "memplan/part_sizer.h"

namespace memplan::python {
namespace {

using detail::PartSizer;

// `make_call` gives a tuple and a dict.
std::optional<std::uint64_t> largest_call(const ModelMemory& memory, const py::function& make_call,
                                          std::uint64_t at_most,
                                          std::optional<std::uint64_t> bytes) {
  std::pair<py::tuple, py::dict> call;  // It lives while its capsule is read.
  const auto make_inputs = [&](std::uint64_t n) {
    call = make_call(n).cast<decltype(call)>();
    return std::vector<c10::IValue>{as_inputs(call.first, call.second)};
  };
  return memory.largest(make_inputs, at_most, bytes);
}

}  // namespace

void bind_batches(py::module_& module) {
  module.def("largest", largest_call);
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
