#include "model_options.h"

#include <CLI/CLI.hpp>

#include "input_spec.h"
#include "memplan/error.h"

namespace memplan::cli {

void add_model_options(CLI::App& command, Job& job) {
  command.add_option("MODEL", job.model, "A TorchScript .pt file, or an AOTInductor .pt2 package")
      ->required();
  auto* const specs =
      command
          .add_option("--input", job.input_specs,
                      "One for each argument: [dtype:]dims, as in 1,3,224,224 or int64:1..4,8..256")
          ->type_name("SPEC")
          ->allow_extra_args(false);
  command
      .add_option("--inputs", job.input_files,
                  "One request's arguments, saved by torch.save. May be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->excludes(specs);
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

bool check_inputs(const Job& job) {
  if (job.input_specs.empty() && job.input_files.empty()) {
    throw Error("give the model's inputs with --input SPEC or --inputs FILE");
  }
  bool varies = job.input_files.size() > 1;
  for (const std::string& text : job.input_specs) varies |= parse_input_spec(text).varies();
  return varies;
}

}  // namespace memplan::cli
