#pragma once

#include <optional>
#include <string>
#include <vector>

#include "process.h"

namespace memplan::cli {

/// One way to serve the model.
struct Arm {
  std::string name;
  std::string malloc;  ///< To preload, as find_malloc() takes it. Empty for the system's own.
  Variables variables;
  bool never_purges = false;
  bool wants_huge_pages = false;
  bool use_memplan = false;
  bool use_static_runtime = false;
};

/// "default", "memplan", then the arms named. Throws Error for an unknown name.
std::vector<Arm> arms_for(const std::vector<std::string>& against);

/// For the help.
std::string peer_names();

/// With its own malloc and no other. Empty if that is not installed.
std::optional<Variables> variables_of(const Arm& arm);

}  // namespace memplan::cli
