#include "report/page.h"

#include <boost/algorithm/string/replace.hpp>
#include <numeric>

#include "job.h"
#include "memplan/planner.h"
#include "origins.h"
#include "page_template.h"
#include "report/live_bytes.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

json strategies_of(const PlanResult& result) {
  json strategies = json::array();
  for (const StrategyReport& report : result.reports) {
    const bool planned = report.status == StrategyReport::Status::planned;
    strategies.push_back({{"name", report.name},
                          {"peak", planned ? json(report.peak) : json()},
                          {"seconds", report.seconds}});
  }
  return strategies;
}

// With those inside objects, which the shape's own count leaves out.
double elements_of(const InputShape& shape) {
  double sum = 0;
  for (const InputTensor& tensor : shape.tensors) {
    sum += std::accumulate(tensor.dims.begin(), tensor.dims.end(), 1.0, std::multiplies());
  }
  return std::max(sum, static_cast<double>(shape.elements));
}

json describe(const BufferSet& set) {
  // A CSV plan's offsets are read as pins, which would leave the strategies nothing to do.
  std::vector<Buffer> unpinned = set.buffers;
  if (set.offsets) {
    for (Buffer& buffer : unpinned) buffer.pinned_offset.reset();
  }
  PlanOptions options;
  options.run_all = true;
  const PlanResult result = plan_buffers(unpinned, options);
  const Offsets& offsets = set.offsets ? *set.offsets : result.offsets;

  const Origins names(set);
  json buffers = json::array();
  for (std::size_t index = 0; index < set.buffers.size(); ++index) {
    const Buffer& buffer = set.buffers[index];
    json gaps = json::array();
    for (const Gap& gap : buffer.gaps)
      gaps.push_back({gap.lower, gap.upper, gap.keep_begin, gap.keep_end});
    buffers.push_back({buffer.lower, buffer.upper, offsets[index], buffer.size,
                       names.by_buffer[index], set.ids[index], gaps});
  }
  json origins = json::array();
  for (const Origin& origin : names.distinct) {
    origins.push_back(json::array({origin.op, origin.module}));
  }
  return {
      {"buffers", std::move(buffers)},
      {"origins", std::move(origins)},
      {"live", live_bytes(set.buffers)},
      {"arena", verify_offsets(set.buffers, offsets)},
      {"inputs", set.trace && set.trace->shape.structure != 0 ? to_string(set.trace->shape) : ""},
      {"elements", set.trace ? elements_of(set.trace->shape) : 0},
      {"bound", result.bound},
      {"strategies", strategies_of(result)}};
}

}  // namespace

std::string render_page(const std::string& title, const std::vector<BufferSet>& sets,
                        const json& comparison, const json& requests) {
  json plans = json::array();
  for (const BufferSet& set : sets) plans.push_back(describe(set));
  // Without "<", no name can end the script element. The page itself only ever sets textContent.
  const std::string data = boost::replace_all_copy(to_line({{"title", title},
                                                            {"plans", std::move(plans)},
                                                            {"comparison", comparison},
                                                            {"record", requests}}),
                                                   "<", "\\u003c");
  return boost::replace_first_copy(std::string(page_template), "REPORT_DATA", data);
}

}  // namespace memplan::cli
