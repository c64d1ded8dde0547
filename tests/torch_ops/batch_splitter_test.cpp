#include <ATen/ops/empty.h>
#include <gtest/gtest.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include "support/modules.h"

namespace memplan::test {
namespace {

// A row of 64 by 64 takes 16 kB in each tensor.
constexpr std::uint64_t part_bytes = 256 << 10;

/// A module under split_batches.
struct SplitModule {
  explicit SplitModule(const std::string& source) : module(script(source)) {}

  std::string findings() const {
    std::string text;
    for (const Finding& finding : memory.explain().findings) text += finding.cause;
    return text;
  }

  c10::NoGradGuard no_gradients;
  torch::jit::Module module;
  ModelMemory memory{{.log_level = "off", .split_batches = part_bytes}};
  BatchSplitter splitter{memory, module};
};

TEST(BatchSplitter, JoinsTuplesDictsAndLists) {
  SplitModule served(R"(
def forward(self, x, images: List[Tensor], scale: float):
    y = torch.tanh(x.matmul(self.state)) * scale
    return y.sum(1), {"first": y[:, 0]}, [image + 1 for image in images], [y, y + 1]
)");
  c10::List<at::Tensor> images;
  for (int row = 0; row < 37; ++row) images.push_back(at::randn({3, 4 + row % 3}));
  const Arguments inputs = {at::randn({37, 64, 64}), images, 2.0};
  const auto whole = served.module.forward(inputs).toTuple();
  const auto joined = served.splitter.forward(inputs).toTuple();
  EXPECT_GT(served.memory.stats().runs, 4);
  const auto agree = [&](const auto& pick) {
    return pick(joined->elements())
        .toTensor()
        .allclose(pick(whole->elements()).toTensor(), 0, 1e-3);
  };
  EXPECT_TRUE(agree([](const auto& items) { return items[0]; }));
  EXPECT_TRUE(agree([](const auto& items) { return items[1].toGenericDict().at("first"); }));
  EXPECT_TRUE(agree([](const auto& items) { return items[2].toListRef().at(36); }));
  EXPECT_TRUE(agree([](const auto& items) { return items[3].toListRef().at(1); }));
}

TEST(BatchSplitter, RunsWholeWhatPartsWouldChange) {
  const std::pair<std::string, std::string> cases[] = {
      {"x - x.mean(0)", "other rows"},
      {"(x + 1).mean()", "first dimension"},
      {"(x + 1).transpose(0, 1)", "first dimension"},
      {"x.add_(1) * 2", "changes its inputs"}};
  for (const auto& [expression, reason] : cases) {
    SplitModule served("def forward(self, x):\n  return " + expression + "\n");
    served.splitter.forward({at::ones({32, 64, 64})});  // Equal rows prove nothing.
    const at::Tensor input = at::randn({32, 64, 64});
    const at::Tensor expected = forward(served.module, {input.clone()});
    EXPECT_TRUE(served.splitter.forward({input}).toTensor().equal(expected)) << expression;
    EXPECT_NE(served.findings().find(reason), std::string::npos) << served.findings();
  }
}

TEST(BatchSplitter, SplitsNothingWithGradientsOrInTraining) {
  SplitModule served("def forward(self, x):\n  return x + 1\n");
  const Arguments inputs = {at::randn({32, 64, 64})};
  {
    const c10::AutoGradMode gradients(true);
    served.splitter.forward(inputs);
    EXPECT_NE(served.findings().find("gradients are on"), std::string::npos);
  }
  served.module.register_attribute("training", c10::BoolType::get(), true);
  served.splitter.forward(inputs);
  EXPECT_NE(served.findings().find("training mode"), std::string::npos);
  EXPECT_EQ(served.memory.stats().runs, 2);
}

TEST(Largest, IsTheLastWhoseEstimateFits) {
  const c10::NoGradGuard no_gradients;
  auto module = script(three_steps);
  ModelMemory memory;
  const auto make_inputs = [](std::uint64_t n) {
    return Arguments{at::empty({static_cast<std::int64_t>(n), 64}, at::kMeta)};
  };
  EXPECT_EQ(memory.largest(make_inputs, 1 << 20, 1 << 24), std::nullopt);
  for (const std::int64_t rows : {40, 24, 56, 72}) warm_up(memory, module, {at::randn({rows, 64})});
  const std::uint64_t rows = memory.largest(make_inputs, 1 << 20, 1 << 24).value_or(0);
  EXPECT_LE(memory.predict(make_inputs(rows)).value_or(UINT64_MAX), 1 << 24);
  EXPECT_GT(memory.predict(make_inputs(rows + 1)).value_or(0), 1 << 24);
  EXPECT_EQ(memory.largest(make_inputs, 100, 1 << 24), 100);
  EXPECT_THROW(memory.largest(make_inputs, 100), Error);
}

}  // namespace
}  // namespace memplan::test
