#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "job.h"
#include "memplan/model_memory.h"

namespace memplan::cli {

using Arguments = std::vector<c10::IValue>;

/// A loaded TorchScript module or AOTInductor package.
class Model {
 public:
  using Forward = std::function<c10::IValue(const Arguments&)>;

  virtual ~Model() = default;

  /// Its class, if it has one.
  virtual std::string name() const { return {}; }

  /// A function for one thread to call.
  virtual Forward make_forward() = 0;

  /// The types of forward's arguments, or none if the model does not declare them.
  virtual std::vector<c10::Argument> parameters() const { return {}; }

  /// Null unless the model carries its own plans.
  virtual std::shared_ptr<ModelMemory> own_memory() const { return nullptr; }

  /// Returns the file's new content and the statistics of its plans.
  virtual std::pair<std::string, Stats> embed(const std::vector<Arguments>& samples) = 0;
};

/// Throws Error for a missing or damaged file.
std::unique_ptr<Model> load_model(const Job& job);

/// The object in a file that torch.save wrote.
c10::IValue load_saved_object(const std::string& path);

/// The one line of a LibTorch message that holds the cause.
std::string cause_of(const std::exception& error);

}  // namespace memplan::cli
