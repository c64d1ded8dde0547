#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <thread>

#include "demo_model.h"
#include "support/modules.h"

#if MEMPLAN_HAS_COPY_ON_WRITE
#include <ATen/ops/_lazy_clone.h>
#endif

namespace memplan::test {
namespace {

class Serving : public testing::Test {
 protected:
  /// Replays `body`, having traced it.
  template <class Body>
  void replay(Body body) {
    for (int count = 0; count < 4; ++count) {
      memory.wait_for_plans();
      const auto run = memory.run();
      body(count == 3);
    }
    ASSERT_GT(memory.stats().runs_replayed, 0);
  }

  std::string temporary(const std::string& name) {
    return testing::TempDir() + std::to_string(getpid()) + name;
  }

  torch::jit::Module module = script(three_steps);
  const Arguments inputs = {at::randn({64, 64})};
  const at::Tensor expected = forward(module, inputs);
  ModelMemory memory{{.log_level = "off"}};
};

TEST_F(Serving, TracingPlanningAndReplayWorkByHand) {
  auto network = make_demo_model();
  const Arguments image = {at::randn({2, 3, 64, 64})};
  forward(network, image);
  const at::Tensor reference = forward(network, image);
  TracingAllocator tracer;
  EXPECT_THROW(tracer.trace(), Error);
  const at::Tensor traced = forward_in(tracer.run(image), network, image).toTensor();
  const Trace trace = tracer.trace();
  EXPECT_EQ(trace.origins.at(trace.allocations.at(0).origin).op, "aten::conv2d");

  PlanningAllocator planned(plan_trace(trace));
  const at::Tensor replayed = forward_in(planned.run(), network, image).toTensor();
  EXPECT_TRUE(replayed.equal(reference));
  EXPECT_TRUE(traced.equal(reference));
  EXPECT_GT(planned.stats().planned_bytes, 0);
  EXPECT_EQ(planned.stats().unplanned_bytes + planned.stats().deviations, 0);
}

TEST_F(Serving, VaryingImageSizesLevelOff) {
  auto network = make_demo_model();
  Stats warm;
  for (int request = 0; request < 80; ++request) {
    if (request == 40) warm = memory.stats();
    const Arguments image = {at::randn({2, 3, 48 + request * 7 % 48, 48 + request * 11 % 48})};
    ASSERT_TRUE(serve(memory, network, image).equal(forward(network, image)));
    memory.wait_for_plans();
  }
  EXPECT_GT(planned_since(warm, memory), 0.95);
  EXPECT_LT(memory.stats().pool_bytes, 2 * memory.stats().arena_bytes);
}

TEST_F(Serving, AnotherThreadCountGetsItsOwnPlan) {
  const int before = at::get_num_threads();
  warm_up(memory, module, inputs);
  at::set_num_threads(before + 1);
  if (at::get_num_threads() == before) GTEST_SKIP() << "this LibTorch fixes its thread count";
  warm_up(memory, module, inputs);
  at::set_num_threads(before);
  EXPECT_EQ(memory.stats().plans, 2);
}

TEST_F(Serving, NestedRunsKeepModelsApart) {
  ModelMemory inner;
  replay([&](bool /*last*/) {
    at::Tensor outer_slice = inputs[0].toTensor() * 2;
    const auto same_model = memory.run();
    const auto other_model = inner.run();
    EXPECT_TRUE(forward(module, inputs).equal(expected));
    EXPECT_TRUE(outer_slice.div(2).equal(inputs[0].toTensor()));
    outer_slice.reset();
  });
  EXPECT_EQ(memory.stats().runs, 4);
  EXPECT_EQ(inner.stats().runs, 4);
  EXPECT_EQ(memory.stats().deviations, 0);
}

TEST_F(Serving, ARunClosedOutOfOrderOrOnAnotherThreadEnds) {
  ModelMemory other;
  auto first = memory.run();
  auto second = other.run();
  first.close();
  std::thread([&] { second.close(); }).join();
  EXPECT_TRUE(forward(module, inputs).equal(expected));
  EXPECT_EQ(memory.stats().runs + other.stats().runs, 2);
  EXPECT_EQ(other.stats().unplanned_bytes, 0);
}

TEST_F(Serving, AnExceptionLeavesNoPartialPlanAndTheNextRunIsNormal) {
  const auto fail = [&] {
    const auto run = memory.run(inputs);
    (inputs[0].toTensor() + 1).mm(at::ones({3, 3}));
  };
  for (int count = 0; count < 6; ++count) EXPECT_THROW(fail(), c10::Error);
  memory.wait_for_plans();
  EXPECT_EQ(memory.stats().plans, 0);
  warm_up(memory, module, inputs);
  EXPECT_THROW(fail(), c10::Error);
  const Stats before = memory.stats();
  EXPECT_TRUE(serve(memory, module, inputs).equal(expected));
  EXPECT_EQ(memory.stats().deviations, before.deviations);
}

TEST_F(Serving, ResizeEmptyTensorsAndOlderTensorsBehave) {
  at::Tensor older = at::ones({1000});
  at::Tensor escaped;
  replay([&](bool last) {
    EXPECT_EQ(at::empty({0}).data_ptr(), nullptr);
    at::Tensor tensor = at::ones({100});
    tensor.resize_({5000});
    if (!last) return;
    older.resize_({9000});
    escaped = tensor;
  });
  escaped.resize_({100'000});
  EXPECT_EQ(escaped.narrow(0, 0, 100).sum().item<float>(), 100);
  EXPECT_EQ(older.narrow(0, 0, 1000).sum().item<float>(), 1000);
}

TEST_F(Serving, AnImpossibleSizeFailsAsItDoesWithoutMemplan) {
  const auto run = memory.run();
  EXPECT_THROW(c10::GetCPUAllocator()->allocate(std::size_t{1} << 60), c10::Error);
}

TEST_F(Serving, ALazyCloneIsCopiedOnWrite) {
#if MEMPLAN_HAS_COPY_ON_WRITE
  replay([&](bool /*last*/) {
    const at::Tensor original = at::ones({1000});
    const at::Tensor clone = at::_lazy_clone(original).add_(1);
    EXPECT_EQ(original.sum().item<float>(), 1000);
    EXPECT_EQ(clone.sum().item<float>(), 2000);
  });
#else
  GTEST_SKIP() << "this LibTorch has no copy-on-write";
#endif
}

TEST_F(Serving, OutputsAndViewsOutliveLaterRunsAndAHundredModels) {
  std::vector<at::Tensor> views;
  for (int load = 0; load < 100; ++load) {
    ModelMemory loaded;
    warm_up(loaded, module, inputs);
    views.push_back(serve(loaded, module, inputs)[1]);
    serve(loaded, module, {at::randn({64, 64})});
  }
  for (const at::Tensor& view : views) ASSERT_TRUE(view.equal(expected[1]));
  views.clear();
  memory.trim();
  EXPECT_EQ(memory.stats().pool_bytes, 0);
}

TEST_F(Serving, StateAndLongerLifetimesInAnUntracedBranchStayIntact) {
  const std::string source = R"(
def forward(self, x, keep: int):
    a = torch.tanh(x + self.state)
    b = a * x
    if keep == 1:
        self.state = a
    c = b * x
    if keep == 2:
        return c * x + a
    return c * x + x
)";
  auto planned = script(source);
  auto plain = script(source);
  warm_up(memory, planned, {inputs[0], 0});
  for (const int keep : {2, 0, 1, 0, 0, 1, 2, 1, 0}) {
    const Arguments request = {at::randn({64, 64}), keep};
    ASSERT_TRUE(serve(memory, planned, request).equal(forward(plain, request)));
  }
  EXPECT_GT(memory.stats().deviations_by_reason["escaped"], 0);
  EXPECT_FALSE(memory.stats().deviations_by_operator.empty());
}

TEST_F(Serving, TensorsSavedForGradientsStayIntact) {
  warm_up(memory, module, inputs);
  const auto gradient = [&](bool planned) {
    const at::Tensor leaf = inputs[0].toTensor().clone().requires_grad_();
    const at::Tensor output = planned ? serve(memory, module, {leaf}) : forward(module, {leaf});
    serve(memory, module, {at::randn({64, 64})});
    output.sum().backward();
    return leaf.grad();
  };
  EXPECT_TRUE(gradient(true).equal(gradient(false)));
}

TEST_F(Serving, TheMemoryProfilerSeesEverySliceAndEachFailureOnce) {
  using ProfilerTotal = MEMPLAN_PROFILER_TOTAL;
  struct Profiler : c10::MemoryReportingInfoBase {
    void reportMemoryUsage(void* /*pointer*/, std::int64_t size, ProfilerTotal /*allocated*/,
                           ProfilerTotal /*reserved*/, c10::Device /*device*/) override {
      sizes.push_back(size);
    }
    void reportOutOfMemory(std::int64_t /*size*/, ProfilerTotal /*allocated*/,
                           ProfilerTotal /*reserved*/, c10::Device /*device*/) override {
      sizes.push_back(0);
    }
    bool memoryProfilingEnabled() const override { return true; }
    std::vector<std::int64_t> sizes;
  };
  warm_up(memory, module, inputs);
  const auto profile = [&](bool planned) {
    const auto profiler = std::make_shared<Profiler>();
    const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, profiler);
    planned ? serve(memory, module, inputs) : forward(module, inputs);
    auto* const allocator = planned ? c10::GetCPUAllocator() : c10::GetDefaultCPUAllocator();
    EXPECT_THROW(allocator->allocate(std::size_t{1} << 60), c10::Error);
    return profiler->sizes;
  };
  EXPECT_FALSE(profile(false).empty());
  EXPECT_EQ(profile(true), profile(false));
}

TEST_F(Serving, ARunAssignedInALoopServesEveryRequest) {
  warm_up(memory, module, inputs);
  const Stats before = memory.stats();
  memplan::Run run;
  for (int request = 0; request < 6; ++request) {
    run = memory.run(inputs);
    EXPECT_TRUE(forward(module, inputs).equal(expected));
  }
  run.close();
  EXPECT_EQ(memory.stats().runs_replayed - before.runs_replayed, 6);
}

TEST_F(Serving, SavingLosesNoPlanThatWasSkipped) {
  warm_up(memory, module, inputs);
  Plan foreign = memory.plans().at(0);
  foreign.trace.environment.threads += 1;
  const std::string path = temporary("shared.json");
  save_plans({foreign}, path);
  ModelMemory().save(path);
  EXPECT_EQ(load_plans(path), std::vector{foreign});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(memory.load(path).skipped.size(), 1);
    memory.save(path);
    EXPECT_EQ(load_plans(path), (std::vector{memory.plans().at(0), foreign}));
  }
  std::filesystem::remove(path);
}

TEST_F(Serving, SavedPlansReplayFromTheFirstRequest) {
  warm_up(memory, module, inputs);
  const std::string path = temporary("plans.json");
  memory.save(path);
  ModelMemory restarted;
  EXPECT_EQ(restarted.load(path).loaded, 1);
  EXPECT_TRUE(serve(restarted, module, inputs).equal(expected));
  EXPECT_EQ(planned_since({}, restarted), 1);

  std::filesystem::resize_file(path, std::filesystem::file_size(path) / 2);
  EXPECT_THROW(restarted.load(path), Error);
  EXPECT_EQ(restarted.plans(), memory.plans());
  std::filesystem::remove(path);
}

TEST_F(Serving, PlansFromElsewhereAreReportedAndReplaced) {
  warm_up(memory, module, inputs);
  std::vector<Plan> plans(3, memory.plans().at(0));
  plans[0].trace.environment.threads += 1;
  plans[1].trace.environment.libtorch = "0.1";
  const std::string path = temporary("foreign.json");
  save_plans(plans, path);
  testing::internal::CaptureStderr();
  ModelMemory restarted;
  EXPECT_EQ(restarted.load(path).skipped.size(), 2);
  auto other = script("def forward(self, x):\n  return (x.repeat(9, 1) + 1).sum(0)\n");
  warm_up(restarted, other, inputs);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("another model"), std::string::npos);
  const Stats before = restarted.stats();
  serve(restarted, other, inputs);
  EXPECT_EQ(planned_since(before, restarted), 1);
  std::filesystem::remove(path);
}

/// Forwards to the allocator that was installed before it.
struct Counting final : c10::Allocator {
  explicit Counting(int priority) { c10::SetCPUAllocator(this, priority); }
  c10::DataPtr allocate(std::size_t size) MEMPLAN_ALLOCATE_CONST override {
    ++count;
    return earlier->allocate(size);
  }
  c10::DeleterFnPtr raw_deleter() const override { return earlier->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t size) const MEMPLAN_COPY_DATA_FINAL {
    std::memcpy(to, from, size);
  }

  c10::Allocator* earlier = c10::GetCPUAllocator();
  mutable std::atomic<int> count{0};
};

// Each needs a new process: the allocator is installed once.
void in_new_process(bool (*body)(torch::jit::Module&, const Arguments&), const char* printed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto module = script(three_steps);
  EXPECT_EXIT(std::exit(body(module, {at::randn({64, 64})}) ? 0 : 1), testing::ExitedWithCode(0),
              printed);
}

TEST(InstallDeathTest, AnEarlierAllocatorStillServesCodeOutsideRuns) {
  in_new_process(
      [](torch::jit::Module& module, const Arguments& inputs) {
        const auto* earlier = new Counting(7);
        void* const raw = c10::GetCPUAllocator()->raw_allocate(64);
        ModelMemory memory;
        warm_up(memory, module, inputs);
        c10::GetCPUAllocator()->raw_deallocate(raw);
        const int before = earlier->count;
        return at::empty({8}).defined() && earlier->count == before + 1 &&
               memory.stats().planned_bytes > 0;
      },
      "");
}

#if MEMPLAN_HAS_COPY_ON_WRITE
TEST(InstallDeathTest, TheMobileAllocatorsTensorsCanBeClonedLazily) {
  in_new_process(
      [](torch::jit::Module& /*module*/, const Arguments& /*inputs*/) {
        c10::SetCPUAllocator(c10::GetDefaultMobileCPUAllocator(), 100);
        const ModelMemory memory;
        const at::Tensor original = at::ones({1000});
        return at::_lazy_clone(original).add_(1).sum().item<float>() == 2000 &&
               original.sum().item<float>() == 1000;
      },
      "");
}
#endif

TEST(InstallDeathTest, ALaterAllocatorIsReported) {
  in_new_process(
      [](torch::jit::Module& module, const Arguments& inputs) {
        ModelMemory memory;
        auto* const later = new Counting(7);
        c10::Allocator* const own = std::exchange(later->earlier, c10::GetDefaultCPUAllocator());
        warm_up(memory, module, inputs);
        if (memory.explain().findings.at(0).kind != "displaced_allocator") return false;
        later->earlier = own;
        for (int round = 0; round < 16; ++round) warm_up(memory, module, inputs);
        return serve(memory, module, inputs).equal(forward(module, inputs)) &&
               memory.explain().findings.empty();
      },
      "Another CPU allocator");
}

TEST(InstallDeathTest, SwitchedOffItInstallsNothing) {
  in_new_process(
      [](torch::jit::Module& module, const Arguments& inputs) {
        setenv("MEMPLAN_ENABLED", "0", 1);
        ModelMemory memory;
        warm_up(memory, module, inputs);
        return c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator() && memory.stats().runs == 0;
      },
      "");
}

TEST(InstallDeathTest, TheProcessExitsWithLiveTensorsAndAnOpenRun) {
  in_new_process(
      [](torch::jit::Module& module, const Arguments& inputs) {
        static at::Tensor freed_at_exit;
        static ModelMemory memory;
        warm_up(memory, module, inputs);
        static const auto run = memory.run(inputs);
        freed_at_exit = inputs[0].toTensor() + 1;
        return true;
      },
      "");
}

}  // namespace
}  // namespace memplan::test
