#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace memplan::test {

/// A folder that stands in for the root of the file system while it lives.
struct MockFiles {
  ~MockFiles() { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << '\n';
  }

  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("mock-root-" + std::to_string(getpid()));
};

}  // namespace memplan::test
