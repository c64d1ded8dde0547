#pragma once

#include <filesystem>
#include <optional>

namespace memplan::cli {

/// The parts that need LibTorch. Both throw Error if memplan was built without them.
std::filesystem::path worker_program();
std::filesystem::path preload_library();

/// The folder of the Python package, if memplan was built with it.
std::optional<std::filesystem::path> python_package();

}  // namespace memplan::cli
