#include "size/table.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text_table.h"
#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

void print_footprint(const json& capacity, std::ostream& out) {
  const double imports = capacity["import_bytes"];
  std::vector<Row> rows = {
      {"The process, whatever the load", bytes_as_text(capacity["process_bytes"])},
      {"  libraries", bytes_as_text(capacity["library_bytes"].get<double>() - imports)},
      {"  weights", bytes_as_text(capacity["weight_bytes"])},
      {"  kernel caches and the heap", bytes_as_text(capacity["kernel_cache_bytes"])},
      {"Each serving thread adds", bytes_as_text(capacity["worker_bytes"])}};
  if (imports > 0)
    rows.insert(rows.begin() + 2, Row{"  the model's imports", bytes_as_text(imports)});
  print_rows(rows, out);
}

void print_requests(const json& capacity, std::ostream& out) {
  std::vector<Row> rows = {{"request", "needs", "fit at once", "peak RSS"}};
  if (capacity["memory_bytes"].is_null()) rows[0].resize(2);
  for (const json& request : capacity["requests"]) {
    Row& row = rows.emplace_back(1, request["inputs"].get<std::string>());
    row.push_back(request["bytes"].is_null() ? "unknown" : bytes_as_text(request["bytes"]));
    if (request["at_once"].is_null()) continue;
    row.insert(row.end(), {request["at_once"].dump(), bytes_as_text(request["peak_rss_bytes"])});
  }
  print_rows(rows, out);
}

void print_service(const json& service, std::ostream& out) {
  if (service["request_bytes"].is_null()) {
    out << "A container's size cannot be told while a request's need is unknown.\n";
    return;
  }
  const auto whole_mebibytes = [](std::uint64_t bytes) {
    return std::to_string(bytes >> 20) + " MiB";
  };
  std::vector<Row> rows = {{"Worker processes: " + service["workers"].dump(), "idle", "container",
                            "so that none waits"}};
  for (const auto& [label, key] :
       {std::pair("each loads the model", "spawned"), {"forked after loading", "forked"}}) {
    const json& sizes = service[key];
    rows.push_back({label, bytes_as_text(sizes["idle_bytes"]),
                    whole_mebibytes(sizes["container_bytes"]),
                    whole_mebibytes(sizes["container_bytes_without_waits"])});
  }
  print_rows(rows, out);
  out << "Give the container that much memory, and set memory_limit=" << service["memory_limit"]
      << ". In the smaller container, the largest requests take turns.\n";
}

}  // namespace

void print_capacity(const json& capacity, std::ostream& out) {
  const json& memory = capacity["memory_bytes"];
  out << capacity["model"].get<std::string>()
      << (memory.is_null() ? "" : " in " + bytes_as_text(memory))
      << ", intra-op threads: " << capacity["threads"] << "\n\n";
  print_footprint(capacity, out);
  print_requests(capacity, out);
  const auto is_unknown = [](const json& row) { return row["bytes"].is_null(); };
  const bool has_unknowns = std::ranges::any_of(capacity["requests"], is_unknown);
  if (const json& largest = capacity["largest_that_fits"]; !largest.is_null()) {
    out << "The largest input that fits is " << largest["inputs"].get<std::string>() << ", "
        << largest["at_once"] << " at once.\n";
  } else if (!has_unknowns && !memory.is_null()) {
    out << "No request fits. Peak RSS is that of one request alone.\n";
  }
  std::uint64_t excess = 0;
  for (const json& row : capacity["requests"]) {
    if (row["at_once"] == 0) excess = std::max<std::uint64_t>(excess, row["bytes"]);
  }
  if (excess > 0)
    out << "With --spill " << (excess >> 20) + 1 << "M, the larger ones finish too.\n";
  if (!capacity["service"].is_null())
    print_service(capacity["service"], out << (memory.is_null() ? "" : "\n"));
  if (has_unknowns) {
    out << "Small requests gave no basis for the unknown ones. To measure one, give its shape with "
           "no range.\n";
  }
  if (!capacity["levelled_off"]) {
    out << "Memory was still growing at the end, so the process may come to need more.\n";
  }
}

}  // namespace memplan::cli
