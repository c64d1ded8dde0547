#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <memplan/memplan.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/resolver.h>

namespace memplan::test {

using Arguments = std::vector<c10::IValue>;

/// With it, a script may call fork().
struct WithFork : torch::jit::NativeResolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(
      const std::string& name, torch::jit::GraphFunction& function,
      const torch::jit::SourceRange& place) override {
    if (name == "fork") return torch::jit::SpecialFormValue::create(c10::prim::fork);
    return NativeResolver::resolveValue(name, function, place);
  }
};

inline torch::jit::Module script(const std::string& source,
                                 const torch::jit::ResolverPtr& resolver = nullptr) {
  torch::jit::Module module("Model");
  module.register_attribute("state", c10::TensorType::get(), at::ones({64, 64}));
  module.define(source, resolver);
  return module;
}

inline at::Tensor forward(torch::jit::Module& module, const Arguments& inputs) {
  return module.forward(inputs).toTensor();
}

/// The run lasts until the end of the caller's statement.
inline c10::IValue forward_in(const Run& /*run*/, torch::jit::Module& module,
                              const Arguments& inputs) {
  return module.forward(inputs);
}

inline at::Tensor serve(ModelMemory& memory, torch::jit::Module& module, const Arguments& inputs) {
  const auto run = memory.run(inputs);
  return forward(module, inputs);
}

inline void warm_up(ModelMemory& memory, torch::jit::Module& module, const Arguments& inputs) {
  for (int run = 0; run < 4; ++run) {
    serve(memory, module, inputs);
    memory.wait_for_plans();
  }
}

/// The share of within-run bytes that was planned since `before`.
inline double planned_since(const Stats& before, const ModelMemory& memory) {
  const Stats now = memory.stats();
  const auto planned = static_cast<double>(now.planned_bytes - before.planned_bytes);
  return planned / (planned + static_cast<double>(now.unplanned_bytes - before.unplanned_bytes));
}

inline const std::string three_steps = R"(
def forward(self, x):
    a = torch.tanh(x.mm(self.state))
    b = torch.sigmoid(a) + a
    return b.mm(self.state)
)";

}  // namespace memplan::test
