#include <gtest/gtest.h>

#include "support/traffic.h"

namespace memplan::test {
namespace {

struct Conditions {
  unsigned seed;
  int threads;
  unsigned failing;
};

class PoolProperty : public testing::TestWithParam<Conditions> {};

INSTANTIATE_TEST_SUITE_P(Seeded, PoolProperty,
                         testing::Values(Conditions{1, 1, 0}, Conditions{2, 1, FakeSystem::all},
                                         Conditions{3, 1, FakeSystem::unmaps},
                                         Conditions{4, 1, FakeSystem::maps}, Conditions{5, 4, 0},
                                         Conditions{6, 4, FakeSystem::all}),
                         [](const auto& test) { return std::to_string(test.param.seed); });

TEST_P(PoolProperty, TensorsStayIntactAndAddressesFollowWhatIsInUse) {
  const Conditions conditions = GetParam();
  Sandbox sandbox;
  Traffic traffic(sandbox);
  sandbox.system.fail(conditions.failing, 5);
  const std::uint64_t most_in_use =
      conditions.threads * Traffic::max_request_bytes + Traffic::max_kept_bytes;
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int request = 0; request < 600 / conditions.threads; ++request) {
      ASSERT_STREQ(traffic.serve_one(random), nullptr) << request;
      ASSERT_LE(sandbox.system.mapped_bytes(), 2 * most_in_use + (64 << 20)) << request;
    }
  };
  std::vector<std::jthread> threads(conditions.threads);
  for (unsigned index = 0; index < threads.size(); ++index) {
    threads[index] = std::jthread(work, 100 * conditions.seed + index);
  }
  threads.clear();
  EXPECT_GT(traffic.stats().runs_replayed, 100);
  EXPECT_GT(traffic.stats().deviations_by_reason["escaped"], 0);
  EXPECT_STREQ(traffic.finish(), nullptr);
}

}  // namespace
}  // namespace memplan::test
