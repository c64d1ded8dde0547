#pragma once

#include <functional>
#include <memory>
#include <string>

#include "run/recorder.h"

namespace memplan::detail {

/// Follows the calling thread's operators until stopped, and names the outermost one. Without
/// `module_name`, modules are named as set_module_namer() said.
std::unique_ptr<OriginSource> watch_operators(std::function<std::string()> module_name);

}  // namespace memplan::detail
