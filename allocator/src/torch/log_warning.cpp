#include "base/log.h"
#include "memplan/hooks.h"

namespace memplan::detail {

void log_warning(const Options& options, const std::string& message) {
  Log(options).warn(message);
}

}  // namespace memplan::detail
