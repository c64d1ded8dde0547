#include "size/table.h"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "units.h"

namespace memplan::cli {
namespace {

constexpr int figure_width = 14;

void print_footprint(const nlohmann::json& capacity, std::ostream& out) {
  constexpr int label_width = 32;
  for (const auto& [label, key] : {std::pair("The process, whatever the load", "process_bytes"),
                                   {"  libraries", "library_bytes"},
                                   {"  weights", "weight_bytes"},
                                   {"  kernel caches and the heap", "kernel_cache_bytes"},
                                   {"Each worker adds", "worker_bytes"}}) {
    out << std::left << std::setw(label_width) << label << std::right << std::setw(figure_width)
        << megabytes(capacity[key]) << '\n';
  }
}

void print_requests(const nlohmann::json& requests, std::ostream& out) {
  std::size_t width = std::string_view("request").size();
  for (const auto& row : requests) width = std::max(width, row["inputs"].get<std::string>().size());
  const auto print = [&](const std::string& inputs, const std::vector<std::string>& figures) {
    out << std::left << std::setw(static_cast<int>(width)) << inputs << std::right;
    for (const std::string& figure : figures) out << ' ' << std::setw(figure_width) << figure;
    out << '\n';
  };
  print("request", {"needs", "fit at once", "peak RSS"});
  for (const auto& row : requests) {
    if (row["bytes"].is_null()) {
      print(row["inputs"], {"unknown"});
    } else {
      print(row["inputs"],
            {megabytes(row["bytes"]), row["at_once"].dump(), megabytes(row["peak_rss_bytes"])});
    }
  }
}

}  // namespace

void print_capacity(const nlohmann::json& capacity, std::ostream& out) {
  out << capacity["model"].get<std::string>() << " in " << megabytes(capacity["memory_bytes"])
      << ", intra-op threads: " << capacity["threads"] << "\n\n";
  print_footprint(capacity, out);
  out << '\n';
  print_requests(capacity["requests"], out);
  out << '\n';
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
