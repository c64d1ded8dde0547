#include <gtest/gtest.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>
#include <thread>

#include "support/modules.h"

namespace memplan::test {
namespace {

torch::jit::Module embed_and_reload(const torch::jit::Module& module,
                                    const std::vector<Arguments>& samples) {
  std::stringstream file;
  embed(module, samples).save(file);
  return torch::jit::load(file);
}

std::string graph_of(const torch::jit::Module& module) {
  return module.get_method("forward").graph()->toString(false);
}

bool no_run_is_open(const ModelMemory& memory) {
  const at::Tensor pooled_in_a_run = at::ones({1 << 16});
  return memory.stats().pool_used_bytes == 0;
}

TEST(Embed, TheSavedModelServesItselfFromManyThreads) {
  auto module = script(three_steps + "def other(self):\n  return self.state.sum()\n");
  const std::string graph = graph_of(module);
  const Arguments inputs = {at::randn({64, 64})};
  auto embedded = embed_and_reload(module, {inputs});
  EXPECT_EQ(graph_of(module), graph);
  EXPECT_EQ(embedded_memory(module), nullptr);
  EXPECT_NE(graph_of(embedded).find("prim::PreAllocateTensor"), std::string::npos);
  EXPECT_EQ(embedded.run_method("other").toTensor().item<float>(), 64 * 64);

  const at::Tensor expected = forward(module, inputs);
  std::vector<std::jthread> threads(8);
  for (auto& thread : threads) {
    thread = std::jthread([&] { EXPECT_TRUE(forward(embedded, inputs).equal(expected)); });
  }
  threads.clear();
  EXPECT_EQ(planned_since({}, *embedded_memory(embedded)), 1);
}

TEST(Embed, EmbeddingTwiceReplacesThePlanAndLeavesStateAlone) {
  const auto module = script("def forward(self, x):\n  self.state += 1\n  return (x + 1) * 2\n");
  const auto once = embed_and_reload(module, {{at::randn({4096})}});
  const auto twice = embed_and_reload(once, {{at::randn({64})}});
  EXPECT_EQ(std::ranges::count(graph_of(twice), '\n'), std::ranges::count(graph_of(once), '\n'));
  EXPECT_EQ(embedded_memory(twice)->stats().plans, 1);
  EXPECT_LT(embedded_memory(twice)->stats().arena_bytes, 4096);
  EXPECT_TRUE(twice.attr("state").toTensor().equal(at::ones({64, 64})));
}

TEST(Embed, BranchesAndLoopsFindTheirSlots) {
  auto module = script(R"(
def forward(self, x, count: int):
    h = torch.tanh(x)
    if bool(x[0, 0] > 0):
        h = torch.relu(torch.cat([h, h * x, x]))[64:128] + h
    else:
        h = torch.sigmoid(h.repeat(1, 5)).narrow(1, 0, 64) * x
    for _ in range(count):
        h = torch.tanh(h.mm(self.state) * x + h)
    return torch.softmax(h.repeat(2, 1), 1).sum(0)
)");
  const at::Tensor x = at::randn({64, 64});
  auto embedded = embed_and_reload(module, {{x, 8}, {-x, 8}});
  ModelMemory& with_op = *embedded_memory(embedded);
  ModelMemory without_op;
  warm_up(without_op, module, {x, 8});
  const std::uint64_t arena = with_op.stats().arena_bytes;
  for (const int count : {3, 200}) {
    const Stats before = with_op.stats();
    const Stats before_without = without_op.stats();
    for (const at::Tensor& input : {x, -x, x, -x}) {
      const at::Tensor expected = forward(module, {input, count});
      EXPECT_TRUE(forward(embedded, {input, count}).equal(expected));
      EXPECT_TRUE(serve(without_op, module, {input, count}).equal(expected));
      with_op.wait_for_plans();
      without_op.wait_for_plans();
    }
    EXPECT_GE(planned_since(before, with_op), 0.95);
    EXPECT_LE(with_op.stats().arena_bytes, arena);
    std::cout << count << " iterations. With the op: " << planned_since(before, with_op) << ' '
              << with_op.stats().to_json()
              << "\nWithout: " << planned_since(before_without, without_op) << ' '
              << without_op.stats().to_json() << '\n';
  }
}

TEST(Embed, ToAliasesOrCopiesAsItDoesWithoutMemplan) {
  auto module = script(R"(
def forward(self, x):
    y = x.to(6).contiguous().reshape([-1])
    return y.mul(y).sum(), y if x.dtype == 6 else x
)");
  const Arguments aliased = {at::randn({64, 64})};
  const Arguments copied = {at::randn({64, 64}, at::kDouble)};
  auto embedded = embed_and_reload(module, {aliased, copied});
  const ModelMemory& memory = *embedded_memory(embedded);
  for (int request = 0; request < 8; ++request) {
    const Arguments& inputs = request % 2 == 0 ? aliased : copied;
    TracingAllocator tracer;
    const auto expected = forward_in(tracer.run(), module, inputs).toTuple();
    std::uint64_t bytes_without = 0;
    const Trace trace = tracer.trace();
    for (const Allocation& allocation : trace.allocations) bytes_without += allocation.size;
    const Stats before = memory.stats();
    const auto got = embedded.forward(inputs).toTuple();
    const Stats after = memory.stats();
    EXPECT_TRUE(got->elements()[0].toTensor().equal(expected->elements()[0].toTensor()));
    EXPECT_EQ(got->elements()[1].toTensor().data_ptr(), inputs[0].toTensor().data_ptr());
    EXPECT_EQ(after.planned_bytes + after.output_bytes - before.planned_bytes - before.output_bytes,
              bytes_without);
    EXPECT_EQ(after.unplanned_bytes, 0);
  }
}

TEST(Embed, AnExceptionLeavesNoRunOpen) {
  auto embedded = embed_and_reload(script(three_steps), {{at::randn({64, 64})}});
  EXPECT_ANY_THROW(forward(embedded, {at::randn({64, 63})}));
  EXPECT_EQ(embedded_memory(embedded)->stats().runs, 1);
  EXPECT_TRUE(no_run_is_open(*embedded_memory(embedded)));
}

TEST(Embed, ParallelBranchesStayRightAndLeaveNoRunOpen) {
  auto module = script(R"(
def branch(self, x):
    return torch.tanh(x.mm(self.state)) * x
def forward(self, x):
    left = fork(self.branch, x + 1)
    right = fork(self.branch, x * 2)
    middle = self.branch(x - 3)
    return torch.wait(left) + middle * torch.wait(right)
)",
                       std::make_shared<WithFork>());
  auto embedded = embed_and_reload(module, {{at::randn({64, 64})}});
  ModelMemory memory;
  for (int request = 0; request < 200; ++request) {
    const Arguments inputs = {at::randn({64, 64})};
    const at::Tensor expected = forward(module, inputs);
    ASSERT_TRUE(forward(embedded, inputs).equal(expected));
    ASSERT_EQ(embedded_memory(embedded)->stats().runs, request + 1);
    ASSERT_TRUE(serve(memory, module, inputs).equal(expected));
    memory.wait_for_plans();
  }
  EXPECT_GT(memory.stats().planned_bytes, 0);
}

TEST(Embed, TheFixtureOfVersion1Opens) {
  auto embedded = torch::jit::load(MEMPLAN_FIXTURES "/embedded_v1.pt");
  EXPECT_EQ(embedded_memory(embedded)->stats().plans, 1);
  EXPECT_EQ(forward(embedded, {at::ones({8, 8})}).item<float>(), 192);
  EXPECT_GT(planned_since({}, *embedded_memory(embedded)), 0.9);
}

}  // namespace
}  // namespace memplan::test
