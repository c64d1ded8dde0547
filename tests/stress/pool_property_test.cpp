#include <gtest/gtest.h>

#include <span>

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

// Takes random steps on a pool. While the pool has let go of its lock for a system call, it takes
// more, as another thread could. So each seed gives one order of events, every time.
class Interleaving {
 public:
  explicit Interleaving(unsigned seed) : random_(seed) {
    sandbox_.system.pages_seem_written = sandbox_.system.takes_offers = true;
    sandbox_.system.fail(seed % 2 == 0 ? FakeSystem::all : FakeSystem::threads, 8);
    sandbox_.pool.set_memory_bytes(256 << 20);
    sandbox_.system.on_call = [this] {
      if (depth_ == 1 && random_() % 3 == 0) step();
    };
  }

  void step() {
    detail::Pool& pool = sandbox_.pool;
    const bool is_outermost = ++depth_ == 1;
    const auto choice = random_() % 16;
    if (choice < 6 && live_.size() < 12) {
      allocate(random_() % 2 == 0 ? 1 + random_() % (1 << 20) : 1 + random_() % (12 << 20));
    } else if (choice < 12 && !live_.empty()) {
      std::swap(live_[random_() % live_.size()], live_.back());
      const std::span block = live_.back();
      live_.pop_back();
      EXPECT_TRUE(is_intact(block) && pool.free(block.data()));
    } else if (choice == 12) {
      pool.shrink_to(pool.used_bytes() + random_() % (32 << 20));
    } else if (choice == 13) {
      pool.offer_free_pages();
    } else if (is_outermost) {
      pool.look();
    }
    EXPECT_TRUE(pool.check_invariants() && std::ranges::all_of(live_, is_intact));
    if (--depth_ == 0) {
      EXPECT_EQ(pool.usage().mapped_bytes, sandbox_.system.mapped_bytes());
    }
  }

 private:
  static char mark_of(std::span<char> block) { return static_cast<char>(1 + block.size() % 100); }

  // It also reads around the block, as some kernels do.
  static bool is_intact(std::span<char> block) {
    const volatile char* const bytes = block.data();
    if (!detail::scrubbing()) std::ignore = bytes[-16] + bytes[block.size() + 16];
    return block.front() == mark_of(block) && block[block.size() / 2] == mark_of(block) &&
           block.back() == mark_of(block);
  }

  void allocate(std::uint64_t size) {
    void* pointer = nullptr;
    if (sandbox_.pool.allocate(size, UINT64_MAX, pointer) != detail::Pool::Result::granted) return;
    const std::span block = live_.emplace_back(static_cast<char*>(pointer), size);
    block.front() = block[size / 2] = block.back() = mark_of(block);
  }

  std::mt19937 random_;
  std::vector<std::span<char>> live_;
  int depth_ = 0;
  Sandbox sandbox_;
};

TEST(PoolInterleaving, NoSystemCallHarmsABlockThatComesOrGoesMeanwhile) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Interleaving interleaving(seed);
    for (int step = 0; step < 150 && !HasFailure(); ++step) interleaving.step();
  }
}

}  // namespace
}  // namespace memplan::test
