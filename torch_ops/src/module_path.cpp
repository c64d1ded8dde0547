#include <torch/csrc/jit/runtime/interpreter.h>

#include "memplan/bindings.h"
#include "memplan/hooks.h"

namespace memplan::detail {

// Each level reads "name(Type)::method", and the last is the operator.
std::string script_module_path() {
  std::vector<std::string> levels;
  try {
    levels = torch::jit::currentModuleHierarchy();
  } catch (const c10::Error&) {
    return {};  // A name is not worth the trace.
  }
  std::string path;
  for (const std::string& level : levels) {
    const std::string name = level.substr(0, level.find('('));
    if (name == level || name == "TOP" || name == "SELF" || name == "INSTANCE_NAME_UNKNOWN") {
      continue;
    }
    path += (path.empty() ? "" : ".") + name;
  }
  return path;
}

namespace {

[[maybe_unused]] const bool names_modules = (set_module_namer(script_module_path), true);

}  // namespace
}  // namespace memplan::detail
