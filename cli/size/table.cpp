#include "size/table.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text_table.h"
#include "units.h"

namespace memplan::cli {
namespace {

void print_footprint(const nlohmann::json& capacity, std::ostream& out) {
  print_rows({{"The process, whatever the load", megabytes(capacity["process_bytes"])},
              {"  libraries", megabytes(capacity["library_bytes"])},
              {"  weights", megabytes(capacity["weight_bytes"])},
              {"  kernel caches and the heap", megabytes(capacity["kernel_cache_bytes"])},
              {"Each worker adds", megabytes(capacity["worker_bytes"])}},
             out);
}

void print_requests(const nlohmann::json& requests, std::ostream& out) {
  std::vector<Row> rows = {{"request", "needs", "fit at once", "peak RSS"}};
  for (const auto& row : requests) {
    rows.push_back(row["bytes"].is_null()
                       ? Row{row["inputs"], "unknown"}
                       : Row{row["inputs"], megabytes(row["bytes"]), row["at_once"].dump(),
                             megabytes(row["peak_rss_bytes"])});
  }
  print_rows(rows, out);
}

}  // namespace

void print_capacity(const nlohmann::json& capacity, std::ostream& out) {
  out << capacity["model"].get<std::string>() << " in " << megabytes(capacity["memory_bytes"])
      << ", intra-op threads: " << capacity["threads"] << "\n\n";
  print_footprint(capacity, out);
  print_requests(capacity["requests"], out);
  const auto is_unknown = [](const nlohmann::json& row) { return row["bytes"].is_null(); };
  const bool has_unknowns = std::ranges::any_of(capacity["requests"], is_unknown);
  if (const nlohmann::json& largest = capacity["largest_that_fits"]; !largest.is_null()) {
    out << "The largest input that fits is " << largest["inputs"].get<std::string>() << ", "
        << largest["at_once"] << " at once.\n";
  } else if (!has_unknowns) {
    out << "No request fits. Peak RSS is that of one request alone.\n";
  }
  if (has_unknowns) {
    out << "Small requests gave no basis for the unknown ones. To measure one, give its shape with "
           "no range.\n";
  }
  if (!capacity["levelled_off"]) {
    out << "Memory was still growing at the end, so the process may come to need more.\n";
  }
}

}  // namespace memplan::cli
