#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "pool/scrub.h"
#include "support/shapes.h"

namespace memplan::test {
namespace {

RC_GTEST_PROP(Replay, ProgramsThatDepartFromTheirTraceNeverOverlap, (std::uint32_t seed)) {
  std::mt19937 random(seed);
  const auto model = make_model();
  const Program traced = random_program(random, 192);
  for (const int length : {1000, 700}) warm_up(*model, traced, tensor_of({length}));
  std::vector<Block> kept;
  for (int run = 0; run < 8; ++run) {
    Program program = traced;
    for (auto changes = random() % 5; changes > 0; --changes) depart(program, random);
    const std::int64_t length = run % 2 == 0 ? 1000 : 800 + random() % 2000;
    RC_ASSERT(serve(*model, program, kept, tensor_of({length})));
    RC_ASSERT(Host::pool().check_invariants());
  }
  RC_ASSERT(free_all(kept));
  RC_ASSERT(model->stats().runs_replayed >= 8U);
  RC_ASSERT(model->stats().pool_used_bytes == 0U);
}

struct Departure {
  const char* reason;
  void (*change)(Program&);
};

class Deviation : public testing::TestWithParam<Departure> {};

// In chain(), action 21 allocates layer 11 and action 22 frees layer 10.
INSTANTIATE_TEST_SUITE_P(
    Replay, Deviation,
    testing::Values(Departure{"extra_allocation",
                              [](Program& p) {
                                p.insert(p.begin() + 21,
                                         {{Action::allocate, 999, 8}, {Action::free, 999}});
                              }},
                    Departure{"missing_allocation", [](Program& p) { p.erase(p.begin() + 21); }},
                    Departure{"oversized", [](Program& p) { p[21].size += 100; }},
                    Departure{"early_free", [](Program& p) { std::swap(p[21], p[22]); }},
                    Departure{"late_free", [](Program& p) { std::rotate(&p[22], &p[23], &p[31]); }},
                    Departure{"remote_free",
                              [](Program& p) { p[22].kind = Action::free_elsewhere; }},
                    Departure{"escaped", [](Program& p) { p.pop_back(); }}),
    [](const auto& test) { return test.param.reason; });

TEST_P(Deviation, IsCountedAndTheRunReturnsToItsPlan) {
  const auto model = make_model();
  Program program = chain(200, 1024);
  warm_up(*model, program);
  const Stats before = model->stats();
  GetParam().change(program);
  EXPECT_TRUE(serve(*model, program));
  const Stats after = model->stats();
  EXPECT_TRUE(after.deviations_by_reason.contains(GetParam().reason)) << after.to_json();
  const std::uint64_t in_own_slot =
      after.planned_bytes - before.planned_bytes - after.borrowed_bytes;
  EXPECT_GE(in_own_slot, 190 * 3 * 1024) << after.to_json();
}

TEST(Replay, AnEscapedSliceKeepsOnlyItsOwnBytes) {
  const auto model = make_model();
  Program program = {{Action::allocate, 0, 1 << 20},
                     {Action::allocate, 1, 128},
                     {Action::free, 0},
                     {Action::free, 1}};
  warm_up(*model, program);
  program.pop_back();
  std::vector<Block> kept;
  serve(*model, program, kept);
  Host::pool().trim();
  EXPECT_EQ(model->stats().pool_used_bytes, 128);
  EXPECT_LE(model->stats().pool_bytes, 2 * getpagesize());
  EXPECT_TRUE(free_all(kept));
}

TEST(Replay, TheTopOfALeaseServesOthersOnceItsPeakHasPassed) {
  constexpr std::uint64_t large = 8 << 20;
  const auto early_peak = make_model();
  const auto other = make_model();
  const Program one_block = {{Action::allocate, 0, large}, {Action::free, 0}};
  warm_up(*early_peak, {{Action::allocate, 0, large},
                        {Action::free, 0},
                        {Action::allocate, 1, 64},
                        {Action::free, 1}});
  warm_up(*other, one_block);
  const auto run = early_peak->open(request_of());
  EXPECT_TRUE(Block(large).check_and_free());
  const Block late(64);
  EXPECT_TRUE(serve(*other, one_block));
  EXPECT_LT(other->stats().pool_bytes, large + large / 8);
  EXPECT_TRUE(late.check_and_free());
  detail::close_run(*run, true);
}

// A large block above eight small ones that follow it, so that the lease's top falls early.
std::shared_ptr<detail::ModelState> plan_early_peak(std::uint64_t large) {
  Program program;
  for (int id = 0; id < 9; ++id) {
    program.push_back({Action::allocate, id, id == 0 ? large : 64});
    program.push_back({Action::free, id});
  }
  auto model = make_model();
  warm_up(*model, program);
  Plan plan = model->plans().at(0);
  std::ranges::fill(plan.offsets, 0);
  plan.offsets[0] = 64;
  model->store().add_plans(std::array{std::make_shared<const detail::Schedule>(plan)});
  return model;
}

// A block of the pool, from whatever the open leases have given up.
Block take_spare_tops(std::uint64_t size) {
  Host::pool().trim();
  const auto run = make_model()->open(request_of());
  const Block block(size);
  detail::close_run(*run, false);
  return block;
}

TEST(Replay, ASlotAboveTheTopIsNotUsedAgain) {
  constexpr std::uint64_t large = 1 << 20;
  const auto run = plan_early_peak(large)->open(request_of());
  const Block peak(large);
  EXPECT_TRUE(peak.check_and_free());
  const Block neighbour = take_spare_tops(large);
  EXPECT_EQ(neighbour.bytes, peak.bytes);
  const Block second_peak(large);
  EXPECT_TRUE(neighbour.check_and_free());
  EXPECT_TRUE(second_peak.check_and_free());
  detail::close_run(*run, false);
}

TEST(Replay, TheTopStaysAboveASliceThatIsFreedLate) {
  constexpr std::uint64_t large = 1 << 20;
  const auto run = plan_early_peak(large)->open(request_of());
  const Block late(large);
  for (int small = 0; small < 8; ++small) EXPECT_TRUE(Block(64).check_and_free());
  const Block neighbour = take_spare_tops(large);
  EXPECT_TRUE(late.check_and_free());
  EXPECT_TRUE(neighbour.check_and_free());
  detail::close_run(*run, false);
}

void with_freed_slice(Options options, void (*use)(const Block& freed, const Block& live)) {
  const auto model = make_model(std::move(options));
  warm_up(*model, {{Action::allocate, 0, 100},
                   {Action::allocate, 1, 100},
                   {Action::free, 0},
                   {Action::free, 1}});
  const auto run = model->open(request_of());
  const Block freed(100);
  const Block live(100);
  freed.check_and_free();
  use(freed, live);
  live.check_and_free();
  detail::close_run(*run, true);
}

TEST(Scrub, FillFreedLeavesNaNs) {
  with_freed_slice({.fill_freed = true}, [](const Block& freed, const Block& /*live*/) {
    float stale = 0;
    detail::mark_live(freed.bytes, sizeof stale);
    std::memcpy(&stale, freed.bytes, sizeof stale);
    EXPECT_NE(stale, stale);
  });
  detail::fill_freed_bytes = false;
}

TEST(ScrubDeathTest, AddressSanitizerCatchesAUseAfterFreeAndAnOverrun) {
  if (&__asan_poison_memory_region == nullptr) GTEST_SKIP() << "needs AddressSanitizer";
  with_freed_slice({}, [](const Block& freed, const Block& live) {
    EXPECT_DEATH(freed.bytes[0] = 1, "use-after-poison");
    EXPECT_DEATH(live.bytes[live.size] = 1, "use-after-poison");
  });
}

}  // namespace
}  // namespace memplan::test
