// Whatever shapes and sizes a model's plans hold, and whatever is then requested, tensors stay
// intact.

#include <fuzzer/FuzzedDataProvider.h>

#include "memplan/error.h"
#include "memplan/files.h"
#include "memplan/suite.h"
#include "support/shapes.h"

namespace {

using namespace memplan;
using namespace memplan::test;

// Each may learn the whole family again. This many reach every way to fit a size.
constexpr int max_steps = 8;

InputShape draw_shape(FuzzedDataProvider& data) {
  const auto dim = [&]() -> std::int64_t {
    return data.ConsumeIntegralInRange(0, 15) == 0
               ? data.ConsumeIntegralInRange<std::int64_t>(0, 1LL << 31)
               : data.ConsumeIntegral<std::uint8_t>();
  };
  return tensor_of({dim(), dim()});
}

// Most follow the shape in some way, so that there is something to learn.
std::vector<std::int64_t> draw_sizes(FuzzedDataProvider& data, const InputShape& shape) {
  const std::int64_t batch = shape.tensors[0].dims[0] % 256 + 1;
  const std::int64_t length = shape.tensors[0].dims[1] % 256 + 1;
  std::vector<std::int64_t> sizes = {4 * batch * length, length * length, 640,
                                     128 + 256 * (length / 2), batch};
  while (sizes.size() < 12 && data.ConsumeIntegralInRange(0, 3) == 3) {
    sizes.insert(sizes.begin() + data.ConsumeIntegralInRange<int>(0, 5),
                 1 + data.ConsumeIntegral<std::uint16_t>());
  }
  return sizes;
}

// As a file would give it, with any calls and any size.
Plan draw_stored_plan(FuzzedDataProvider& data, const InputShape& shape) {
  Trace trace{.origins = {{}}, .shape = shape, .environment = {"test", 1}};
  for (const Action& action : pipeline(draw_sizes(data, shape))) {
    const auto id = static_cast<std::uint32_t>(action.id);
    trace.events.push_back(
        {action.kind == Action::allocate ? Event::Kind::allocate : Event::Kind::free, id});
    if (action.kind == Action::allocate) trace.allocations.push_back({action.size});
  }
  trace.allocations[0].size <<= data.ConsumeIntegralInRange(0, 24);
  while (data.ConsumeBool()) trace.calls.push_back(data.ConsumeIntegralInRange(0, 15));
  trace.worst_bytes = data.ConsumeIntegral<std::uint8_t>();
  return parse_plans(format_plans({plan_trace(std::move(trace))})).at(0);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  FuzzedDataProvider data(bytes, size);
  const Sandbox sandbox;
  const auto model = make_model({.pool_budget = 64 << 20, .log_level = "off"});
  for (int step = 0; step < max_steps && data.remaining_bytes() > 0; ++step) {
    const InputShape shape = draw_shape(data);
    model->predict(detail::RunShape(shape, 1));
    if (data.ConsumeIntegralInRange(0, 3) < 3) {
      if (!serve(*model, pipeline(draw_sizes(data, shape)), shape)) std::abort();
    } else
      try {
        const auto schedule =
            std::make_shared<const detail::Schedule>(draw_stored_plan(data, shape));
        model->store().add_plans({&schedule, 1});
      } catch (const Error&) {
        continue;
      }
    model->store().wait();
  }
  return 0;
}
