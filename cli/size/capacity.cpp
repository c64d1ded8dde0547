#include "size/capacity.h"

#include <algorithm>
#include <cmath>

#include "base/range.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int rows_across_ranges = 5;
// Enough to tell apart neighbours in the longest range.
constexpr int halvings = 36;

// The advised limit, which leaves the rest of a container for what memplan cannot hold back.
constexpr int limit_percent = 80;
// With room for less than this many of the largest request, small ones queue behind a large one.
constexpr double least_requests_at_once = 1.5;

std::uint64_t process_bytes_of(const Survey::Footprint& footprint) {
  return footprint.libraries + footprint.weights + footprint.kernel_caches;
}

// How many serving threads, each with a request, fit in one process of a given size.
class Room {
 public:
  Room(const Survey::Footprint& footprint, std::optional<std::uint64_t> memory_bytes)
      : process_bytes(process_bytes_of(footprint)),
        thread_bytes_(footprint.each_thread),
        free_bytes_(detail::less(memory_bytes.value_or(0), process_bytes)),
        is_given_(memory_bytes.has_value()) {}

  std::uint64_t at_once(const Survey::Need& need) const {
    return need.bytes ? free_bytes_ / std::max<std::uint64_t>(thread_bytes_ + *need.bytes, 1) : 0;
  }

  json row_of(const Survey::Need& need) const {
    json row = {{"inputs", need.inputs},
                {"bytes", nullptr},
                {"at_once", nullptr},
                {"peak_rss_bytes", nullptr}};
    if (!need.bytes) return row;
    row["bytes"] = *need.bytes;
    if (is_given_) row["at_once"] = at_once(need);
    row["peak_rss_bytes"] =
        process_bytes + std::max<std::uint64_t>(at_once(need), 1) * (thread_bytes_ + *need.bytes);
    return row;
  }

  const std::uint64_t process_bytes;

 private:
  const std::uint64_t thread_bytes_;
  const std::uint64_t free_bytes_;
  const bool is_given_;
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

// The workers share one limit and one queue, so they need no room for a request each.
json service_of(const Survey::Footprint& footprint, const std::vector<Survey::Need>& needs,
                int workers) {
  json service = {{"workers", workers},
                  {"memory_limit", std::to_string(limit_percent) + "%"},
                  {"request_bytes", nullptr},
                  {"spawned", nullptr},
                  {"forked", nullptr}};
  if (!std::ranges::all_of(needs, [](const auto& need) { return need.bytes.has_value(); }))
    return service;
  const std::uint64_t request = std::ranges::max(needs, {}, &Survey::Need::bytes).bytes.value_or(0);
  const std::uint64_t one_worker = process_bytes_of(footprint) + footprint.each_thread;
  const auto sizes_with = [&](std::uint64_t shared, std::uint64_t in_parent) {
    const std::uint64_t idle = shared + in_parent + workers * detail::less(one_worker, shared);
    const auto container = [&](double requests) {
      const double limit = static_cast<double>(idle) + requests * static_cast<double>(request);
      return static_cast<std::uint64_t>(std::ceil(limit * 100 / limit_percent / (1 << 20))) << 20;
    };
    return json{{"idle_bytes", idle},
                {"container_bytes", container(least_requests_at_once)},
                {"container_bytes_without_waits",
                 container(std::max<double>(workers, least_requests_at_once))}};
  };
  // The parent of forked workers keeps its own copy of the pages that they write to.
  const std::uint64_t shared = footprint.mapped_files + footprint.shared_by_forks;
  service["request_bytes"] = request;
  service["spawned"] = sizes_with(footprint.mapped_files, 0);
  service["forked"] =
      sizes_with(shared, detail::less(footprint.libraries + footprint.weights, shared));
  return service;
}

}  // namespace

json capacity_of(Survey& survey, std::optional<std::uint64_t> memory_bytes, int workers) {
  const Survey::Footprint& footprint = survey.footprint();
  const Room room(footprint, memory_bytes);
  const std::vector<Survey::Need> needs = needs_across_inputs(survey);
  json requests = json::array();
  for (const Survey::Need& need : needs) requests.push_back(room.row_of(need));
  const std::optional<Survey::Need> largest = largest_that_fits(survey, room, needs);
  return {{"format", "memplan-size"},
          {"version", 2},
          {"model", survey.job().model},
          {"threads", survey.threads()},
          {"memory_bytes", memory_bytes ? json(*memory_bytes) : json()},
          {"process_bytes", room.process_bytes},
          {"library_bytes", footprint.libraries},
          {"import_bytes", footprint.imports},
          {"weight_bytes", footprint.weights},
          {"kernel_cache_bytes", footprint.kernel_caches},
          {"worker_bytes", footprint.each_thread},
          {"levelled_off", footprint.has_levelled_off},
          {"requests", requests},
          {"service", workers > 0 ? service_of(footprint, needs, workers) : json()},
          {"largest_that_fits", largest ? room.row_of(*largest) : json()}};
}

}  // namespace memplan::cli
