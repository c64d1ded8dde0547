#pragma once

#include <torch/csrc/jit/api/module.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "job.h"

namespace memplan::cli {

using Arguments = std::vector<c10::IValue>;
using Forward = std::function<c10::IValue(const Arguments&)>;

/// A loaded TorchScript module or AOTInductor package.
struct Model {
  /// Each serving thread needs a function of its own.
  std::function<Forward()> make_forward;
  /// A package has none of these three.
  std::optional<torch::jit::Module> module;
  std::string name;
  std::vector<c10::Argument> parameters;
};

/// Throws Error for a missing or damaged file.
Model load_model(const Job& job);

/// The one line of a LibTorch message that holds the cause.
std::string cause_of(const std::exception& error);

}  // namespace memplan::cli
