#pragma once

#include "worker/model.h"

namespace memplan::cli {

/// Turns the command's requests into the arguments of the model's forward. It holds the saved
/// requests, and the random values of which all others are views, so that making arguments
/// allocates no tensor memory.
class ArgumentSource {
 public:
  /// Throws Error if an input file is damaged, or does not suit the model's parameters.
  ArgumentSource(const Job& job, const Model& model);

  void make_values(const std::vector<std::int64_t>& elements);
  /// Shapes on the meta device need no values.
  Arguments arguments_of(const nlohmann::json& request, bool is_meta = false) const;

 private:
  Arguments fit_to_parameters(Arguments arguments) const;

  std::vector<c10::Argument> parameters_;
  std::uint64_t seed_;
  std::vector<at::ScalarType> types_;  // One for each input, as are the values.
  std::vector<at::Tensor> values_;
  std::vector<Arguments> saved_;
};

}  // namespace memplan::cli
