#pragma once

#include <filesystem>
#include <string>

namespace memplan::cli {

/// The parts that need LibTorch. Both throw Error if memplan was built without them.
std::filesystem::path worker_program();
std::filesystem::path preload_library();

/// A value for LD_PRELOAD: `library` ahead of what the environment already preloads.
std::string preloading(const std::string& library);

}  // namespace memplan::cli
