#include "observe/kernel_needs.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Before this, a shape that has come only once may well be one of a set that repeats.
constexpr std::uint64_t runs_to_judge = 64;
// The counts are halved at this many runs, so that older traffic fades.
constexpr std::uint64_t runs_to_halve_at = 4096;
// Making a shape's kernels takes less than a request, so losing one hit in this many costs under
// 1%.
constexpr std::uint64_t tolerated_loss_share = 100;
// A shape's kernels are counted from above, by this factor at most.
constexpr std::uint64_t max_overcount = 4;

}  // namespace

void KernelNeeds::note_run(std::uint64_t identity) {
  auto found = std::ranges::find(shapes_, identity);
  if (found != shapes_.end()) {
    ++repeats_[found - shapes_.begin()];
  } else {
    ++new_shapes_;
    if (shapes_.size() == max_shapes) shapes_.pop_back();
    found = shapes_.insert(shapes_.end(), identity);
  }
  std::rotate(shapes_.begin(), found, found + 1);
  if (++runs_ < runs_to_halve_at) return;
  runs_ /= 2;
  for (std::uint32_t& count : repeats_) count /= 2;
}

void KernelNeeds::note_kernels_of_a_shape(std::uint64_t kernels) {
  kernels_ = std::max(kernels_, std::min(kernels, full_cache));
}

void KernelNeeds::note_stored(std::uint64_t wanted) {
  stored_ = std::max(stored_, std::min(wanted, full_cache));
}

KernelNeeds::Estimate KernelNeeds::estimate() const {
  if (kernels_ == 0) return {.wanted = stored_};
  // The room for one more shape is for runs that overlap.
  const auto room_for = [&](std::uint64_t shapes) {
    return std::min(kernels_ * (shapes + 1), full_cache);
  };
  Estimate estimate{.least = room_for(1), .made = kernels_ * new_shapes_};
  // A shape that repeats from further back than this misses the full cache too. Of the others, the
  // cache must hold so many that nearly no repeat is lost.
  const std::size_t reach =
      std::min<std::size_t>(max_overcount * full_cache / kernels_, max_shapes);
  std::size_t shapes = 1;
  std::uint64_t lost = 0;
  for (std::size_t between = reach - 1; between > 0; --between) {
    lost += repeats_[between];
    if (shapes == 1 && lost > runs_ / tolerated_loss_share) shapes = between + 1;
  }
  estimate.wanted = runs_ < runs_to_judge
                        ? std::max({stored_, estimate.least, room_for(shapes_.size())})
                        : room_for(shapes);
  estimate.repeating_share =
      static_cast<double>(lost) / static_cast<double>(std::max<std::uint64_t>(runs_, 1));
  return estimate;
}

}  // namespace memplan::detail
