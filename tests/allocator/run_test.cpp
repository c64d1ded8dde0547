#include <gtest/gtest.h>

#include "pool/scrub.h"
#include "support/programs.h"

namespace memplan::test {
namespace {

class Runs : public testing::Test {
 protected:
  Sandbox sandbox;
  std::shared_ptr<detail::ModelState> model = make_model();
};

TEST_F(Runs, OneThatIsClosedElsewhereReturnsItsLeaseAtOnce) {
  warm_up(*model, chain(4, 1 << 20));
  const auto run = model->open(request_of());
  const Block kept(1 << 20);
  std::thread([&] { detail::close_run(*run, true); }).join();
  EXPECT_EQ(model->stats().pool_used_bytes, 1 << 20);
  EXPECT_EQ(model->stats().runs, 4);
  EXPECT_TRUE(kept.check_and_free());
  EXPECT_EQ(detail::current_run(), nullptr);
  EXPECT_EQ(model->stats().pool_used_bytes, 0);
  EXPECT_EQ(model->stats().runs, 4);
}

TEST_F(Runs, WithoutAFenceItsOwnThreadClosesItLater) {
  sandbox.system.fail(FakeSystem::fences | FakeSystem::threads);
  warm_up(*model, chain(4, 1 << 20));
  const auto run = model->open(request_of());
  const Block kept(1 << 20);
  std::thread([&] { detail::close_run(*run, true); }).join();
  EXPECT_EQ(model->stats().runs, 3);
  EXPECT_TRUE(kept.check_and_free());
  EXPECT_EQ(detail::current_run(), nullptr);
  EXPECT_EQ(model->stats().pool_used_bytes, 0);
  EXPECT_EQ(model->stats().runs, 4);
}

TEST_F(Runs, OneThatItsThreadIsUsingIsNotTaken) {
  detail::Handover handover;
  {
    const detail::Handover::Use use(handover);
    EXPECT_TRUE(detail::Handover::Use(handover).granted());
    handover.end(true);
    EXPECT_FALSE(handover.take_from_elsewhere(sandbox.system));
  }
  EXPECT_FALSE(detail::Handover::Use(handover).granted());
  EXPECT_TRUE(handover.take_from_elsewhere(sandbox.system));
  EXPECT_FALSE(handover.take());
}

TEST_F(Runs, ANestedOneOfTheSameModelStartsOnlyIfItOutlastsTheOuter) {
  const auto outer = model->open({});
  detail::close_run(*model->open({}), true);
  const auto closed_elsewhere = model->open({});
  std::thread([&] { detail::close_run(*closed_elsewhere, true); }).join();
  const auto next = model->open({});
  EXPECT_EQ(detail::current_run(), outer.get());
  detail::close_run(*outer, true);
  EXPECT_EQ(detail::current_run(), next.get());
  detail::close_run(*next, true);
  EXPECT_EQ(model->stats().runs, 2);
}

TEST_F(Runs, ThoseClosedElsewhereDoNotPileUpBeneathOpenOnes) {
  const std::array models = {model, make_model()};
  auto previous = model->open({});
  for (int request = 1; request < 20; ++request) {
    const auto next = models[request % 2]->open({});
    std::thread([&] { detail::close_run(*previous, true); }).join();
    previous = next;
  }
  EXPECT_EQ(previous->outer->outer, nullptr);
  detail::close_run(*previous, true);
  EXPECT_EQ(detail::current_run(), nullptr);
}

TEST_F(Runs, APlanWhoseArenaIsAlwaysRefusedIsReplaced) {
  model = make_model({.log_level = "off"});
  warm_up(*model, chain(4, 1 << 20));
  sandbox.pool.trim();
  sandbox.system.fail(FakeSystem::all);
  for (int round = 0; round < 8; ++round) warm_up(*model, chain(4, 64));
  EXPECT_LT(model->stats().arena_bytes, 1024);
}

TEST_F(Runs, WarmUpLeavesLittleInTheHeap) {
  Program program;
  for (int id = 0; id < 1000; ++id) program.push_back({Action::allocate, id, 16 << 10});
  for (int id = 0; id < 1000; ++id) program.push_back({Action::free, id});
  Host::ordinary_calls = 0;
  warm_up(*model, program);
  EXPECT_LE(Host::ordinary_calls, 2 * 16);
  EXPECT_LE(model->stats().pool_peak_bytes, model->stats().arena_bytes + (64 << 10));
}

TEST_F(Runs, FreesLeaveTheHitPathOnlyInARunThatIsProfiled) {
  if (detail::scrubbing()) GTEST_SKIP() << "no free is a hit while freed slices are scrubbed";
  warm_up(*model, chain(8, 64));
  for (const bool profiling : {true, false}) {
    Host::profiling = profiling;
    Host::frees_seen = 0;
    EXPECT_TRUE(serve(*model, chain(8, 64)));
    EXPECT_EQ(Host::frees_seen, profiling ? 8 : 0);
  }
}

TEST_F(Runs, AFailedAllocationIsTriedAgainOnlyIfThereIsNowRoom) {
  serve(*model, chain(4, 1 << 20));
  Host::failures_to_come = 1;
  EXPECT_TRUE(Block(1 << 20).check_and_free());
  EXPECT_EQ(sandbox.system.mapped_bytes(), 0);
  Host::failures_to_come = 1;
  EXPECT_THROW(Router::allocate(FakeSystem::room), std::bad_alloc);
}

TEST_F(Runs, AModelsFirstReplayGivesNoPagesBack) {
  const auto busy = make_model();
  warm_up(*busy, chain(8, 1 << 20));
  for (int run = 0; run < 2; ++run) serve(*model, chain(4, 1 << 16));
  model->store().wait();
  const std::uint64_t resident = model->stats().pool_bytes;
  EXPECT_GE(resident, busy->stats().arena_bytes);
  serve(*model, chain(4, 1 << 16));
  EXPECT_EQ(model->stats().runs_replayed, 1);
  EXPECT_EQ(model->stats().pool_bytes, resident);
}

}  // namespace
}  // namespace memplan::test
