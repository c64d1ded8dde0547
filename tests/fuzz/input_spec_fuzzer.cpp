#include <cstdlib>

#include "input_spec.h"
#include "memplan/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  using namespace memplan::cli;
  const InputSpec spec = parse_input_spec({reinterpret_cast<const char*>(bytes), size});
  const auto shapes = draw_shapes({spec, spec}, 0, size);
  if (shapes[0] != shapes[1]) std::abort();
  std::int64_t elements = 1;
  for (std::size_t index = 0; index < spec.dims.size(); ++index) {
    const std::int64_t extent = shapes[0].at(index);
    if (extent < spec.dims[index].low || extent > spec.dims[index].high) std::abort();
    elements *= extent;
  }
  if (elements < 0 || elements > std::int64_t{1} << 31) std::abort();
  return 0;
} catch (const memplan::Error&) {
  return 0;
}
