#pragma once

#include <algorithm>
#include <ctime>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

namespace memplan::test {

/// The calling thread's CPU time, which leaves out the time that others had its core.
inline double thread_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e6 * static_cast<double>(time.tv_sec) + 1e-3 * static_cast<double>(time.tv_nsec);
}

inline std::string median_and_range(std::vector<double> values) {
  std::ranges::sort(values);
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << values[values.size() / 2] << " (" << values.front()
       << "-" << values.back() << ")";
  return text.str();
}

}  // namespace memplan::test
