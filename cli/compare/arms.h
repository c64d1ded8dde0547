#pragma once

#include <string>
#include <vector>

#include "worker_process.h"

namespace memplan::cli {

/// One way to serve the model.
struct Arm {
  std::string name;
  std::vector<std::string> libraries;  ///< The allocator to preload: the first that is installed.
  Variables variables;
  bool never_purges = false;
  bool use_memplan = false;
  bool use_static_runtime = false;
};

/// "default", "memplan", then the arms named. Throws Error for an unknown name.
std::vector<Arm> arms_for(const std::vector<std::string>& against);

}  // namespace memplan::cli
