#pragma once

#include <ostream>

#include "exec/session.h"

namespace memplan::cli {

/// Why nothing was planned, or not everywhere, as sentences.
std::vector<std::string> obstacles_in(const ExecReport& report);

/// Now and then, a line that shows that a job which spills is getting on.
class SpillProgress {
 public:
  void note(const std::vector<detail::Report>& reports, std::ostream& out);

 private:
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t next_at_ = 0;
  std::uint64_t tensors_ = 0;
};

void print_summary(const ExecReport& report, std::ostream& out);

}  // namespace memplan::cli
