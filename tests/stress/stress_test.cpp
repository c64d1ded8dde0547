#include <gtest/gtest.h>

#include <future>

#include "support/programs.h"

namespace memplan::test {
namespace {

// Two models share the pool. Runs deviate, lend their tops, and leave slices to other threads,
// while the pool is swept and trimmed and plans are replaced.
TEST(Stress, ManyThreadsShareThePool) {
  const std::array caches = {make_cache({.max_plans = 4, .idle_seconds = 0.01}),
                             make_cache({.pool_budget = 4 << 20})};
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
      ASSERT_TRUE(serve(*caches[random() % 2], program, kept, shape_of(elements)));
      {
        const std::lock_guard guard(mutex);
        std::swap(kept, handed_over);
      }
      ASSERT_TRUE(free_all(kept));
      ASSERT_TRUE(detail::Pool::instance().check_invariants());
      if (random() % 32 == 0) detail::Pool::instance().trim();
      ASSERT_LE(caches[0]->stats().plans, 4);
    }
  };
  std::vector<std::jthread> threads(8);
  for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(work, seed);
  threads.clear();
  EXPECT_TRUE(free_all(handed_over));
  EXPECT_GT(caches[0]->stats().runs_replayed, 0);
  EXPECT_EQ(caches[0]->stats().pool_used_bytes, 0);
}

TEST(Stress, SlicesAreFreedElsewhereWhileTheirRunGoesOnOrCloses) {
  const auto cache = make_cache();
  warm_up(*cache, chain(3, 4096));
  for (int request = 0; request < 300; ++request) {
    const auto run = cache->open({}, 1);
    const Block first(4096);
    auto elsewhere = std::async(std::launch::async, [&] { return first.check_and_free(); });
    for (int layer = 0; layer < request % 8; ++layer) ASSERT_TRUE(Block(4096).check_and_free());
    detail::close_run(*run, false);
    ASSERT_TRUE(elsewhere.get());
  }
  EXPECT_EQ(cache->stats().pool_used_bytes, 0);
}

TEST(Stress, AModelIsDestroyedWhilePlanningIsUnderWay) {
  std::mt19937 random(1);
  for (int model = 0; model < 100; ++model) {
    const auto cache = make_cache();
    const Program program = random_program(random, 64);
    for (int run = 0; run < 3; ++run) ASSERT_TRUE(serve(*cache, program));
    cache->cancel_planning();
  }
  const auto survivor = make_cache();
  warm_up(*survivor, chain(4, 64));
  EXPECT_EQ(survivor->stats().plans, 1);
}

}  // namespace
}  // namespace memplan::test
