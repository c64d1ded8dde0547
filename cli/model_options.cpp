#include "model_options.h"

#include <CLI/CLI.hpp>
#include <boost/algorithm/string/predicate.hpp>

#include "input_spec.h"
#include "memplan/error.h"
#include "units.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

std::vector<std::string> requests_in(const fs::path& folder) {
  std::vector<std::string> files;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with('.') &&
        (boost::iends_with(name, ".pt") || boost::iends_with(name, ".pth"))) {
      files.push_back(path);
    }
  }
  std::ranges::sort(files);
  return files;
}

// The model is left out, because a folder or a shell pattern often includes its file.
void list_requests(Job& job) {
  std::vector<std::string> files;
  for (const std::string& given : job.input_files) {
    const std::vector<std::string> found =
        fs::is_directory(given) ? requests_in(given) : std::vector{given};
    std::ranges::copy_if(found, std::back_inserter(files),
                         [&](const std::string& file) { return !is_same_file(file, job.model); });
  }
  if (files.empty()) {
    throw Error("--inputs " + job.input_files.front() + " holds no request: no .pt or .pth file " +
                "that is not the model");
  }
  job.input_files = std::move(files);
}

void find_function(Job& job) {
  const std::size_t colon = job.model.rfind(':');
  if (colon != std::string::npos && boost::iends_with(job.model.substr(0, colon), ".py")) {
    job.function = job.model.substr(colon + 1);
    job.model.resize(colon);
  }
  if (!boost::iends_with(job.model, ".py")) return;
  if (job.function.empty()) {
    throw Error("name the function that returns the model, as in " + job.model + ":make_model");
  }
  if (job.optimize != "none") throw Error("--optimize needs a TorchScript model");
}

}  // namespace

void add_model_options(CLI::App& command, Job& job) {
  command.add_option("MODEL", job.model,
                     "A TorchScript .pt file, an AOTInductor .pt2 package, or file.py:function for "
                     "a function that returns an eager module");
  auto* const specs =
      command
          .add_option("--input", job.input_specs,
                      "One for each argument: [dtype:]dims, as in 1,3,224,224 or int64:1..4,8..256")
          ->type_name("SPEC")
          ->allow_extra_args(false);
  const auto add_files = [&job](const std::vector<std::string>& files) {
    job.input_files.insert(job.input_files.end(), files.begin(), files.end());
  };
  auto* const files =
      command
          .add_option_function<std::vector<std::string>>(
              "--inputs", add_files, "Requests saved by torch.save: one or more files, or a folder")
          ->type_name("FILE")
          ->allow_extra_args(false)
          ->excludes(specs);
  // A shell turns --inputs *.pt into several words, and all but the first arrive here.
  command.add_option_function<std::vector<std::string>>("FILES", add_files, "More for --inputs")
      ->needs(files);
  command.add_option("--threads", job.threads, "Intra-op threads (default: LibTorch's)")
      ->check(CLI::Range(1, 1024));
  command
      .add_option("--optimize", job.optimize,
                  "After loading, apply torch.jit.freeze, or also optimize_for_inference")
      ->check(CLI::IsMember({"none", "freeze", "inference"}));
  command
      .add_option("--library", job.libraries,
                  "A shared library with operators that the model needs")
      ->allow_extra_args(false);
  command.add_option("--seed", job.seed, "Seeds the shapes and values of --input");
}

void resolve_inputs(Job& job) {
  if (job.model.empty()) throw CLI::RequiredError("MODEL");
  find_function(job);
  if (job.input_specs.empty() && job.input_files.empty()) {
    throw Error("give the model's inputs with --input SPEC or --inputs FILE");
  }
  if (!job.input_files.empty()) list_requests(job);
  for (const std::string& text : job.input_specs)
    job.dtypes.push_back(parse_input_spec(text).dtype);
}

std::vector<std::string> files_read_by(const Job& job) {
  std::vector<std::string> files = job.input_files;
  files.insert(files.end(), job.libraries.begin(), job.libraries.end());
  files.push_back(job.model);
  return files;
}

void check_output(const std::string& path, const std::vector<std::string>& inputs) {
  check_writable(path);
  const auto replaced = std::ranges::find_if(inputs, [&](const std::string& input) {
    return fs::is_regular_file(path) ? is_same_file(path, input)
                                     : !fs::exists(path) && path == input;
  });
  if (replaced == inputs.end()) return;
  throw Error("writing " + path + " would replace " + *replaced + " with a file of another kind");
}

CLI::Validator seconds_up_to(double most) {
  return {[most](const std::string& text) {
            const double seconds = std::strtod(text.c_str(), nullptr);
            return seconds >= 0 && seconds <= most
                       ? ""
                       : "'" + text + "' is not a number from 0 to " + fixed(most, 0);
          },
          ""};
}

}  // namespace memplan::cli
