#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// What the memplan command asks of memplan-worker, the process that holds LibTorch. For an eager
// model, the Python package's worker takes its place. Messages are lines of JSON on descriptor
// `channel`, and the first is the job. A reply with the key "error" is the worker's last.

namespace memplan::cli {

inline constexpr int channel = 3;

struct Job {
  std::string task;  ///< "trace", "embed", "serve" or "size".
  std::string model;
  std::string function;  ///< Set if the model is a Python file.
  std::vector<std::string> libraries;
  std::vector<std::string> input_specs;
  std::vector<std::string> input_files;
  std::string optimize = "none";
  int threads = 0;  ///< 0 leaves LibTorch's default.
  std::uint64_t seed = 0;

  std::string output;
  int samples = 16;

  int workers = 1;
  bool use_memplan = false;
  bool use_static_runtime = false;
  bool checks_purging = false;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, task, model, function, libraries, input_specs, input_files,
                                   optimize, threads, seed, output, samples, workers, use_memplan,
                                   use_static_runtime, checks_purging)

inline std::string to_line(const nlohmann::json& message) {
  return message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace memplan::cli
