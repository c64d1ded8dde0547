#include <gtest/gtest.h>

#include <future>

#include "support/programs.h"

namespace memplan::test {
namespace {

// Two models share the pool. Runs deviate, lend their tops, and leave slices to other threads,
// while the pool is swept and trimmed and plans are replaced.
TEST(Stress, ManyThreadsShareThePool) {
  const std::array models = {make_model({.max_plans = 4, .idle_seconds = 0.01}),
                             make_model({.pool_budget = 4 << 20})};
  std::mutex mutex;
  std::vector<Block> handed_over;
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int run = 0; run < 150; ++run) {
      const std::uint64_t elements = 256 << random() % 5;
      Program program = chain(12, elements);
      program.insert(program.begin(), {{Action::allocate, 99, 100 * elements}, {Action::free, 99}});
      for (auto changes = random() % 3; changes > 0; --changes) depart(program, random);
      std::vector<Block> kept;
      ASSERT_TRUE(serve(*models[random() % 2], program, kept, shape_of(elements)));
      {
        const std::lock_guard guard(mutex);
        std::swap(kept, handed_over);
      }
      ASSERT_TRUE(free_all(kept));
      ASSERT_TRUE(Host::pool().check_invariants());
      if (random() % 32 == 0) Host::pool().trim();
      ASSERT_LE(models[0]->stats().plans, 4);
    }
  };
  std::vector<std::jthread> threads(8);
  for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(work, seed);
  threads.clear();
  EXPECT_TRUE(free_all(handed_over));
  EXPECT_GT(models[0]->stats().runs_replayed, 0);
  EXPECT_EQ(models[0]->stats().pool_used_bytes, 0);
}

TEST(Stress, SlicesAreFreedElsewhereWhileTheirRunGoesOnOrCloses) {
  const auto model = make_model();
  warm_up(*model, chain(3, 4096));
  for (int request = 0; request < 300; ++request) {
    const auto run = model->open(request_of());
    const Block first(4096);
    auto elsewhere = std::async(std::launch::async, [&] { return first.check_and_free(); });
    for (int layer = 0; layer < request % 8; ++layer) ASSERT_TRUE(Block(4096).check_and_free());
    detail::close_run(*run, false);
    ASSERT_TRUE(elsewhere.get());
  }
  EXPECT_EQ(model->stats().pool_used_bytes, 0);
}

TEST(Stress, ARunIsClosedElsewhereWhileItsThreadGoesOn) {
  const auto model = make_model();
  warm_up(*model, chain(40, 4096));
  for (int request = 0; request < 300; ++request) {
    const auto run = model->open(request_of());
    std::vector<Block> live = {Block(4096)};
    const std::jthread closer([&] { detail::close_run(*run, false); });
    for (int layer = 1; !run->has_ended() || layer < 40; ++layer) {
      const Block next(4096 * (1 + layer * 3 % 5));
      ASSERT_TRUE(free_all(live));
      live.push_back(next);
    }
    ASSERT_TRUE(free_all(live));
  }
  EXPECT_EQ(detail::current_run(), nullptr);
  EXPECT_EQ(model->stats().pool_used_bytes, 0);
}

TEST(Stress, AModelIsDestroyedWhilePlanningIsUnderWay) {
  std::mt19937 random(1);
  for (int count = 0; count < 100; ++count) {
    const auto model = make_model();
    const Program program = random_program(random, 64);
    for (int run = 0; run < 3; ++run) ASSERT_TRUE(serve(*model, program));
    model->store().cancel();
  }
  const auto survivor = make_model();
  warm_up(*survivor, chain(4, 64));
  EXPECT_EQ(survivor->stats().plans, 1);
}

}  // namespace
}  // namespace memplan::test
