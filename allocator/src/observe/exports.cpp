// The public structs as text.

#include <iomanip>
#include <sstream>

#include "base/log.h"
#include "base/units.h"
#include "memplan/stats.h"
#include "observe/health_json.h"
#include "observe/process_findings.h"

namespace memplan {

std::string Stats::to_json() const {
  nlohmann::json object;
#define MEMPLAN_STAT(type, name, kind, meaning) object[#name] = name;
#include "memplan/stat_list.h"
#undef MEMPLAN_STAT
  return detail::text_of_json(object);
}

std::string Explanation::to_json() const {
  return detail::text_of_json(*this);
}

std::string Explanation::to_string() const {
  using detail::in_mebibytes;
  std::ostringstream text;
  text << detail::printable(name) << ": the process holds " << in_mebibytes(account.resident_bytes)
       << '\n';
  const auto part = [&](auto bytes, const std::string& what) {
    text << std::setw(12) << in_mebibytes(bytes) << "  " << what << '\n';
  };
  part(account.before_first_run_bytes, "before the first run");
  part(account.arena_bytes, "arenas of open runs");
  part(account.held_output_bytes, "held outputs");
  part(account.free_pool_bytes, "free in the pool");
  part(account.outside_c10_bytes, "growth outside tensors, of which oneDNN's code is " +
                                      in_mebibytes(account.kernel_code_bytes));
  if (service_workers > 0) {
    text << "The service, with " << service_workers << " workers, holds "
         << in_mebibytes(counted_bytes) << " under its memory_limit of "
         << in_mebibytes(limit_bytes) << ".\n";
  } else if (limit_bytes > 0) {
    text << "Of that, " << in_mebibytes(counted_bytes) << " counts against the memory_limit of "
         << in_mebibytes(limit_bytes) << ". The rest is libraries and other mapped files.\n";
  }
  if (spilled_bytes > 0) text << in_mebibytes(spilled_bytes) << " of tensors are on the disk.\n";
  if (!requests.empty()) {
    const RequestSummary& largest =
        *std::ranges::max_element(requests, {}, &RequestSummary::peak_bytes);
    text << "The largest request, " << detail::in_words(largest) << ", held "
         << in_mebibytes(largest.peak_bytes) << ". The room is " << in_mebibytes(room_bytes)
         << ".\n";
  }
  for (const Finding& finding : findings) {
    text << finding.kind << ": " << finding.cause << "\n  " << finding.advice << '\n';
  }
  if (findings.empty()) text << "No findings.\n";
  return text.str();
}

}  // namespace memplan
