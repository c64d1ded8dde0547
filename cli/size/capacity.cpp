#include "size/capacity.h"

#include <algorithm>

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int rows_across_ranges = 5;
// Enough to tell apart neighbours in the longest range.
constexpr int halvings = 36;

class Room {
 public:
  Room(const Survey::Footprint& footprint, std::uint64_t memory_bytes)
      : process_bytes(footprint.libraries + footprint.weights + footprint.kernel_caches),
        worker_bytes_(footprint.each_worker),
        free_bytes_(memory_bytes - std::min(memory_bytes, process_bytes)) {}

  std::uint64_t at_once(const Survey::Need& need) const {
    return need.bytes ? free_bytes_ / std::max<std::uint64_t>(worker_bytes_ + *need.bytes, 1) : 0;
  }

  json row_of(const Survey::Need& need) const {
    json row = {{"inputs", need.inputs},
                {"bytes", nullptr},
                {"at_once", nullptr},
                {"peak_rss_bytes", nullptr}};
    if (!need.bytes) return row;
    row["bytes"] = *need.bytes;
    row["at_once"] = at_once(need);
    row["peak_rss_bytes"] =
        process_bytes + std::max<std::uint64_t>(at_once(need), 1) * (worker_bytes_ + *need.bytes);
    return row;
  }

  const std::uint64_t process_bytes;

 private:
  const std::uint64_t worker_bytes_;
  const std::uint64_t free_bytes_;
};

std::vector<Survey::Need> needs_across_inputs(Survey& survey) {
  std::vector<Survey::Need> needs;
  needs.reserve(survey.job().input_files.size() + rows_across_ranges);
  for (std::size_t index = 0; index < survey.job().input_files.size(); ++index) {
    needs.push_back(survey.need_of_file(index));
  }
  for (int row = 0; row < rows_across_ranges && !survey.job().input_specs.empty(); ++row) {
    Survey::Need need = survey.need_at(static_cast<double>(row) / (rows_across_ranges - 1));
    if (row == 0 || need.inputs != needs.back().inputs) needs.push_back(std::move(need));
  }
  return needs;
}

std::optional<Survey::Need> largest_that_fits(Survey& survey, const Room& room,
                                              const std::vector<Survey::Need>& listed) {
  std::optional<Survey::Need> largest;
  for (const Survey::Need& need : listed) {
    if (room.at_once(need) > 0 && (!largest || need.bytes >= largest->bytes)) largest = need;
  }
  if (!largest || !survey.has_ranges() || room.at_once(listed.back()) > 0) return largest;
  double fitting = 0;
  double too_large = 1;
  for (int count = 0; count < halvings; ++count) {
    const double share = (fitting + too_large) / 2;
    const Survey::Need need = survey.need_at(share);
    (room.at_once(need) > 0 ? fitting : too_large) = share;
    if (room.at_once(need) > 0 && need.bytes >= largest->bytes) largest = need;
  }
  return largest;
}

}  // namespace

json capacity_of(Survey& survey, std::uint64_t memory_bytes) {
  const Survey::Footprint& footprint = survey.footprint();
  const Room room(footprint, memory_bytes);
  const std::vector<Survey::Need> needs = needs_across_inputs(survey);
  json requests = json::array();
  for (const Survey::Need& need : needs) requests.push_back(room.row_of(need));
  const std::optional<Survey::Need> largest = largest_that_fits(survey, room, needs);
  return {{"format", "memplan-size"},
          {"version", 1},
          {"model", survey.job().model},
          {"threads", survey.threads()},
          {"memory_bytes", memory_bytes},
          {"process_bytes", room.process_bytes},
          {"library_bytes", footprint.libraries},
          {"weight_bytes", footprint.weights},
          {"kernel_cache_bytes", footprint.kernel_caches},
          {"worker_bytes", footprint.each_worker},
          {"levelled_off", footprint.has_levelled_off},
          {"requests", requests},
          {"largest_that_fits", largest ? room.row_of(*largest) : json()}};
}

}  // namespace memplan::cli
