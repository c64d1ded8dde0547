#include <cstdlib>

#include "input_spec.h"
#include "memplan/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) try {
  using namespace memplan::cli;
  const InputSpec spec = parse_input_spec({reinterpret_cast<const char*>(bytes), size});
  const auto shapes = draw_shapes({spec, spec}, 0, size);
  std::int64_t elements = 1;
  for (const std::int64_t extent : shapes[0]) elements *= extent;
  if (shapes[0] != shapes[1] || elements < 0 || elements > spec.max_elements()) std::abort();
  return 0;
} catch (const memplan::Error&) {
  return 0;
}
