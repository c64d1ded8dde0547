#include "plans/sizing.h"

#include <algorithm>

#include "plans/merge_traces.h"

namespace memplan::detail {
namespace {

// Sizes do not follow the element count exactly: padding and strides round them.
constexpr double headroom = 1 + 1.0 / 128;

}  // namespace

Stretch Sizing::stretch_for(const InputShape& traced, const InputShape& request) {
  if (traced.sizes == request.sizes || traced.elements == 0 || request.elements == 0 ||
      traced.elements == request.elements) {
    return {};
  }
  const double ratio = static_cast<double>(request.elements) / static_cast<double>(traced.elements);
  return {Scale(ratio * headroom), ratio};
}

void Sizing::fit_to_class(const ClassKey& key, Trace& trace, bool shapes_vary) {
  TracedSizes own{key.size_step, {}};
  for (const Allocation& allocation : trace.allocations) own.sizes.push_back(allocation.size);
  Lock lock(mutex_);
  if (last_sizes_[0].size_step != key.size_step) std::swap(last_sizes_[0], last_sizes_[1]);
  last_sizes_[0] = std::move(own);
  if (!shapes_vary) return;
  std::vector<std::uint64_t> other_sizes = last_sizes_[1].sizes;
  lock.unlock();
  // A size that a request of another class also had is taken to be constant.
  std::ranges::sort(other_sizes);
  if (!other_sizes.empty()) shrink_to(trace, key.least_elements(), other_sizes);
  pad_for_other_shapes(trace);
}

}  // namespace memplan::detail
