#include "memplan/trace.h"

#include <algorithm>

#include "memplan/error.h"
#include "size_limits.h"

namespace memplan {
namespace {

using std::to_string;

// It should fit on a line of a log.
constexpr std::size_t max_shape_text_bytes = 100;

std::uint64_t slot_size(std::uint64_t size) {
  return (size + slot_alignment - 1) / slot_alignment * slot_alignment;
}

// For each allocation, the event that frees it, or 0 if none does.
std::vector<std::uint32_t> find_frees(const Trace& trace) {
  if (trace.events.size() > max_events) {
    throw Error("the trace has more than the limit of " + to_string(max_events) + " events");
  }
  std::vector<std::uint32_t> frees;
  std::uint64_t live_bytes = 0;
  for (std::uint32_t time = 0; time < trace.events.size(); ++time) {
    const Event::Kind kind = trace.events[time].kind;
    const std::uint32_t id = trace.events[time].id;
    const auto refuse = [&](const char* verb, const std::string& fault) {
      throw Error("event " + to_string(time) + " " + verb + " allocation " + to_string(id) + fault);
    };
    if (kind == Event::Kind::allocate) {
      if (id != frees.size()) refuse("makes", ", but the next is " + to_string(frees.size()));
      if (id >= trace.allocations.size()) refuse("makes", ", which the trace does not list");
      const Allocation& allocation = trace.allocations[id];
      if (allocation.origin >= trace.origins.size()) {
        refuse("makes", " with origin " + to_string(allocation.origin) + ", but the trace has " +
                            to_string(trace.origins.size()) + " origins");
      }
      if (allocation.size > max_arena_bytes - live_bytes) {
        refuse("makes", ", which takes the live bytes past the limit of 2^44");
      }
      live_bytes += slot_size(allocation.size);
      frees.push_back(0);
    } else if (kind == Event::Kind::free) {
      if (id >= frees.size()) refuse("frees", ", which no earlier event made");
      if (frees[id] != 0) refuse("frees", ", which event " + to_string(frees[id]) + " freed");
      live_bytes -= slot_size(trace.allocations[id].size);
      frees[id] = time;
    }
  }
  if (frees.size() != trace.allocations.size()) {
    throw Error("no event makes allocation " + to_string(frees.size()));
  }
  return frees;
}

}  // namespace

std::string to_string(const InputShape& shape) {
  if (shape.tensors.empty()) {
    return shape.structure == 0 ? "no inputs" : std::to_string(shape.elements) + " elements";
  }
  std::string text;
  auto tensor = shape.tensors.begin();
  while (tensor != shape.tensors.end() && text.size() < max_shape_text_bytes) {
    text += text.empty() ? "" : " ";
    text += tensor->dtype == "float32" && !tensor->dims.empty() ? "" : tensor->dtype + ":";
    for (const std::int64_t& dim : tensor->dims) {
      text.append(&dim == tensor->dims.data() ? "" : ",").append(std::to_string(dim));
    }
    text += tensor->dims.empty() ? "()" : "";
    const auto other = std::find_if(tensor, shape.tensors.end(),
                                    [&](const auto& next) { return next != *tensor; });
    if (other - tensor > 1) text += " (" + std::to_string(other - tensor) + " times)";
    tensor = other;
  }
  const auto left = shape.tensors.end() - tensor;
  return left > 0 ? text + " and " + std::to_string(left) + " more" : text;
}

void validate_trace(const Trace& trace) {
  find_frees(trace);
}

std::vector<Buffer> buffers_of(const Trace& trace) {
  const std::vector<std::uint32_t> frees = find_frees(trace);
  std::vector<Buffer> buffers;
  buffers.reserve(frees.size());
  for (std::uint32_t time = 0; time < trace.events.size(); ++time) {
    const Event::Kind kind = trace.events[time].kind;
    const std::uint32_t id = trace.events[time].id;
    if (kind != Event::Kind::allocate || frees[id] == 0) continue;
    buffers.push_back({.lower = time,
                       .upper = frees[id],
                       .size = slot_size(trace.allocations[id].size),
                       .alignment = slot_alignment});
  }
  return buffers;
}

}  // namespace memplan
