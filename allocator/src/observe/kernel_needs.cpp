#include "observe/kernel_needs.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Before this, a shape that has come only once may well be one of a set that repeats.
constexpr std::uint64_t runs_to_judge = 64;
// Older traffic fades.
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

// One more shape's worth is for the runs that overlap.
KernelNeeds::Estimate KernelNeeds::estimate() const {
  if (kernels_ == 0) return {.wanted = stored_};
  const auto room_for = [&](std::uint64_t shapes) {
    return std::min(kernels_ * (shapes + 1), full_cache);
  };
  Estimate estimate{.least = room_for(1), .made = kernels_ * new_shapes_};
  if (runs_ < runs_to_judge) {
    estimate.wanted = std::max({stored_, estimate.least, room_for(shapes_.size())});
    return estimate;
  }
  // Repeats from further back miss the full cache too.
  const std::size_t reach =
      std::min<std::size_t>(max_overcount * full_cache / kernels_, max_shapes);
  std::size_t shapes = 1;
  std::uint64_t lost = 0;
  for (std::size_t between = reach - 1; between > 0; --between) {
    lost += repeats_[between];
    if (shapes == 1 && lost > runs_ / tolerated_loss_share) shapes = between + 1;
  }
  estimate.wanted = room_for(shapes);
  estimate.repeating_share = static_cast<double>(lost) / static_cast<double>(runs_);
  return estimate;
}

}  // namespace memplan::detail
