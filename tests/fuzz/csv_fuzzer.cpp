// A CSV file is refused with an Error, or else it can be planned, written and read back the same.

#include <cstdlib>

#include "formats/csv.h"
#include "memplan/planner.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memplan;
  BufferSet set;
  try {
    set = read_csv({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  const PlanResult result =
      plan_buffers(set.buffers, {.time_limit = std::chrono::milliseconds(2), .run_all = true});
  for (const StrategyReport& report : result.reports) {
    if (report.status == StrategyReport::Status::rejected) std::abort();
  }
  set.offsets = result.offsets;
  const std::string text = write_csv(set);
  const BufferSet again = read_csv(text);
  if (again.ids != set.ids || again.offsets != set.offsets || write_csv(again) != text)
    std::abort();
  return 0;
}
