#include <latch>

#include "admission/limit_fixture.h"
#include "support/traffic.h"

namespace memplan::test {
namespace {

// Requests may have about 185 MB of memory.
class Spilling : public Limit {
 protected:
  static Options options(const char* spill = "1G") {
    return {.log_level = "off",
            .memory_limit = "300M",
            .service = std::to_string(getpid()),
            .spill = spill};
  }

  // It holds all its blocks at once.
  static Program hoard(int blocks, std::int64_t megabytes) {
    Program program;
    for (int id = 0; id < blocks; ++id) program.emplace_back(Action::allocate, id, megabytes * mb);
    for (int id = 0; id < blocks; ++id) program.push_back({Action::free, id});
    return program;
  }
};

TEST_F(Spilling, AFirstRequestOfFourTimesTheRoomFinishesWithinTheLimit) {
  const auto model = make_model(options());
  OpenRun(*model, 1, hoard(15, 50)).finish();
  const Stats stats = model->stats();
  EXPECT_LE(most_held(), 300 * mb);
  EXPECT_GE(stats.spill_peak_bytes, 550 * mb);
  EXPECT_EQ(stats.spilled_bytes, 0);
  EXPECT_EQ(stats.refusals, 0);
  EXPECT_EQ(system.file_bytes, 0);
}

TEST_F(Spilling, WhatFitsInMemoryWaitsAndNeverTouchesTheDisk) {
  const auto model = warm_model(options());
  std::optional<OpenRun> first(std::in_place, *model, 120);
  auto second = start_waiting(*model, 120);
  first.reset();
  second.get();
  EXPECT_EQ(model->stats().spill_peak_bytes, 0);
}

TEST_F(Spilling, OnlyWhatPassesMemoryAndSpillTogetherIsTooLarge) {
  const auto model = make_model(options("200M"));
  OpenRun(*model, 1, hoard(36, 10)).finish();
  const MemoryLimitError error = refusal_of([&] { OpenRun(*model, 2, hoard(42, 10)).finish(); });
  EXPECT_EQ(error.reason, Reason::too_large);
  EXPECT_THAT(error.what(), HasSubstr("spill is 200.0 MiB"));
  EXPECT_LE(model->stats().spill_peak_bytes, 200 * mb);
  OpenRun(*model, 1, hoard(1, 10)).finish();
}

TEST_F(Spilling, WithoutItATooLargeRefusalNamesIt) {
  const auto model = warm_model();
  EXPECT_THAT(refusal_of([&] { OpenRun(*model, 400).finish(); }).what(), HasSubstr("With spill"));
}

TEST_F(Spilling, SmallRequestsGoOnBesideOneThatSpills) {
  const auto model = warm_model(options());
  OpenRun huge(*model, 600);
  huge.go_to(2);
  ASSERT_GT(model->stats().spilled_bytes, 0);
  start(*model, 40).get();
  start(*model, 8).get();
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Spilling, TwoThatEachNeedMostOfTheDiskTakeTurns) {
  const auto model = warm_model(options());
  std::optional<OpenRun> first(std::in_place, *model, 700);
  first->go_to(2);
  auto second = start_waiting(*model, 700);
  first->finish();
  first.reset();
  EXPECT_NO_THROW(second.get());
}

TEST_F(Spilling, ItEndsAStandstill) {
  const auto model = warm_model(options());
  const auto inner = warm_model(options());
  std::latch all_open(2);
  const auto nest = [&] {
    OpenRun outer(*model, 65);
    outer.go_to(2);  // A run that starts among waiting ones may have no arena.
    all_open.arrive_and_wait();
    OpenRun(*inner, 70).finish();
  };
  auto other = std::async(std::launch::async, nest);
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(nest());
  EXPECT_NO_THROW(other.get());
  EXPECT_GT(model->stats().spill_peak_bytes, 0);
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Spilling, APlanKeepsTheBriefBuffersAndSpillsTheOneThatLiesIdle) {
  // A skip connection comes first, and would take the memory from all the layers after it.
  Program program = {{Action::allocate, 100, 80 * mb}, {Action::allocate, 101, 200 * mb}};
  for (int id = 0; id < 10; ++id) {
    program.push_back({Action::allocate, id, 80 * mb});
    program.push_back({Action::free, id});
  }
  program.insert(program.end(), {{Action::free, 100}, {Action::free, 101}});
  const auto model = make_model(options());
  for (int traces = 0; traces < 2; ++traces) OpenRun(*model, 1, program).finish();
  model->store().wait();
  const std::uint64_t without_plan = model->stats().spilled_tensors;
  OpenRun(*model, 1, program).finish();
  EXPECT_EQ(without_plan, 2 * 11);
  EXPECT_EQ(model->stats().spilled_tensors - without_plan, 2);
}

TEST_F(Spilling, AFullDiskIsARefusalThatSaysSo) {
  const auto model = warm_model(options());
  system.disk_bytes = 100 * mb;
  const MemoryLimitError error = refusal_of([&] { OpenRun(*model, 400).finish(); });
  EXPECT_EQ(error.reason, Reason::busy);
  EXPECT_THAT(error.what(), HasSubstr("No space left on device"));
  OpenRun(*model, 8).finish();
  system.disk_bytes = UINT64_MAX;
  OpenRun(*model, 400).finish();
}

TEST_F(Spilling, AfterAFailedWriteTheBytesStayAndNoMoreAreSpilled) {
  const auto model = make_model(options());
  const Block block(400 * mb);
  system.fail(FakeSystem::threads | FakeSystem::writes);
  system.file_bytes += 1000 * mb;  // So that much of it seems to be cached.
  sandbox.runtime.gate.spill().cache_budget = 0;
  sandbox.runtime.gate.spill().evict();
  EXPECT_THAT(refusal_of([] { const Block more(400 * mb); }).what(), HasSubstr("Input/output"));
  EXPECT_TRUE(block.check_and_free());
}

TEST_F(Spilling, TheLimitHoldsBeforeTheFirstRequest) {
  auto model = make_model({.memory_limit = "300M"});
  EXPECT_EQ(refusal_of([] { const Block weights(250 * mb); }).reason, Reason::too_large);
  EXPECT_TRUE(Block(150 * mb).check_and_free());
  model = make_model(options());
  const Block weights(250 * mb);
  EXPECT_GE(model->stats().spilled_bytes, 250 * mb);
  OpenRun(*model, 100).finish();
  EXPECT_EQ(model->stats().spilled_tensors, 1);
  EXPECT_TRUE(weights.check_and_free());
}

TEST_F(Spilling, UnderAShareLoadingMayUseTheWholeContainer) {
  system.mock_container.memory_bytes = 1000 * mb;
  const auto model = make_model({.memory_limit = "50%", .service = std::to_string(getpid())});
  EXPECT_TRUE(Block(800 * mb).check_and_free());
  EXPECT_EQ(refusal_of([] { const Block weights(1100 * mb); }).reason, Reason::too_large);
}

TEST_F(Spilling, AloneItImpliesFourFifthsOfTheContainer) {
  system.mock_container.memory_bytes = 1000 * mb;
  EXPECT_EQ(make_model({.spill = "1G"})->limits().memory_bytes, 800 * mb);
}

TEST_F(Spilling, AFolderInMemoryOrOneThatIsMissingIsAnErrorAtSetUp) {
  EXPECT_THAT([] { make_model({.spill = "1G", .spill_folder = "/dev/shm"}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("in memory"), HasSubstr("Set spill_folder"))));
  EXPECT_THAT([] { make_model({.spill = "1G", .spill_folder = "/nonexistent"}); },
              ThrowsMessage<Error>(HasSubstr("No such file")));
}

TEST(SpillingTraffic, NoByteIsWrongWhicheverCallsFail) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    Sandbox sandbox;
    Traffic traffic(sandbox, true);
    std::mt19937 random(seed);
    for (int request = 0; request < 60; ++request) {
      sandbox.system.fail(random() | FakeSystem::threads, 1 + random() % 8);
      ASSERT_EQ(traffic.serve_one(random), nullptr) << seed;
    }
    EXPECT_GT(traffic.stats().spilled_tensors, 0);
    EXPECT_EQ(traffic.finish(), nullptr) << seed;
  }
}

}  // namespace
}  // namespace memplan::test
