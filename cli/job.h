#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

// The command decides what to run and when. A worker only holds the model and runs what it is told:
// memplan-worker for a TorchScript or .pt2 file, and the package's _worker for an eager model.
//
// Messages are lines of JSON. A worker reads a Job and then orders from its standard input, and
// replies to each order on the descriptor `reply_channel`. The member "do" names the order:
//
//   describe  Gives "threads", "libtorch", and the "addresses" of so many "pairs" of a tensor and a
//             block from malloc, each of so many "bytes".
//   load      Loads the model and the job's input files.
//   values    Makes "elements"[i] random values for input i. Requests are views of those.
//   enable    Makes later requests runs of memplan. With "afresh", all that it knew is forgotten.
//             Gives whether it "splits_batches".
//   serve     Has the "threads" with these numbers serve the "requests". Thread 0 is the main one.
//   dump      Serves one "request", and writes doubles to "path". For each tensor of the output,
//             they are its number of elements, its rounding_share_of(), and then its elements.
//   stats     Gives memplan's "stats" and "findings".
//   save      Writes memplan's plans to "path".
//   predict   Gives the "inputs" of a "request" as text, their "input_bytes", and memplan's
//   "bytes". trim      Gives free memory back to the system. embed     Writes to "path" a model
//   that carries plans for the "requests". TorchScript only.
//   weigh     Gives the "bytes" of the model's tensors. Eager only.
//   fork      Gives the "pid" of a stopped child that has collected its garbage. Eager only.
//
// A request is the index of an input file, or a list with a shape for each input. An order that
// fails gets a reply with an "error", and with the "request" if the model failed on one.

namespace memplan::cli {

inline constexpr int reply_channel = 3;

/// A model, and the inputs that the user gave for it.
struct Job {
  std::string model;
  std::string function;  ///< Set if the model is a Python file.
  std::vector<std::string> libraries;
  std::vector<std::string> input_specs;
  std::vector<std::string> dtypes;  ///< One for each of input_specs.
  std::vector<std::string> input_files;
  std::string optimize = "none";
  int threads = 0;  ///< Intra-op threads. 0 leaves LibTorch's default.
  std::uint64_t seed = 0;
  int workers = 1;  ///< The most requests that run at once.
  bool use_static_runtime = false;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, model, function, libraries, dtypes, input_files, optimize,
                                   threads, seed, workers, use_static_runtime)

inline std::string to_line(const nlohmann::json& message) {
  return message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace memplan::cli
