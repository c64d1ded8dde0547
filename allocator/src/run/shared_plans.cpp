#include "run/shared_plans.h"

#include "base/hash.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;
// The file is written when the lessons have grown by one part in this many.
constexpr std::uint64_t growth_share_to_write = 4;

}  // namespace

SharedPlans::SharedPlans(const std::string& label)
    : name_("plans-" + std::to_string(hash_of(label)) + ".json") {}

std::optional<PlanFile> SharedPlans::read_if_new(const std::filesystem::path& folder) try {
  std::error_code missing;
  const auto time = std::filesystem::last_write_time(folder / name_, missing).time_since_epoch();
  if (missing || seen_time_.exchange(time.count(), relaxed) == time.count()) return {};
  return load_plan_file(folder / name_);
} catch (const Error&) {
  return {};
}

bool SharedPlans::note_lesson() {
  const std::uint64_t written = lessons_written_.load(relaxed);
  return lessons_.fetch_add(1, relaxed) >= written + written / growth_share_to_write &&
         !is_writing_.exchange(true, relaxed);
}

void SharedPlans::write(const std::filesystem::path& folder, const PlanFile& content) {
  lessons_written_.store(lessons_.load(relaxed), relaxed);
  is_writing_.store(false, relaxed);
  try {
    save_plan_file(content, folder / name_);
    std::error_code missing;
    seen_time_.store(
        std::filesystem::last_write_time(folder / name_, missing).time_since_epoch().count(),
        relaxed);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): each worker then learns for itself.
  }
}

}  // namespace memplan::detail
