#include <gtest/gtest.h>

#include <random>

#include "estimates/request_history.h"
#include "memplan/error.h"
#include "memplan/files.h"

namespace memplan::test {
namespace {

detail::RequestSizes given(const std::vector<std::uint64_t>& values) {
  std::uint64_t volume = 1;
  for (const std::uint64_t value : values) volume *= value;
  return {values, values, {}, volume, true};
}

// A prompt, the new tokens, and a seed that sizes do not follow.
TEST(SizeCurve, CoversAQuadraticNeedClosely) {
  const auto need = [](std::uint64_t prompt, std::uint64_t tokens) {
    return 96 * prompt * prompt + 20'000 * (prompt + tokens) + 3'000'000;
  };
  std::mt19937 random(1);
  detail::SizeCurve history;
  int short_of_need = 0;
  double excess = 0;
  for (int count = 0; count < 400; ++count) {
    const std::uint64_t prompt = 20 + random() % 1500;
    const std::uint64_t tokens = 10 + random() % 100;
    const detail::RequestSizes sizes = given({prompt, tokens, 1 + random() % 100'000});
    if (count >= 100) {
      const auto ratio =
          static_cast<double>(history.forecast(sizes)->amount) / need(prompt, tokens);
      short_of_need += ratio < 0.95 ? 1 : 0;
      excess += (ratio - 1) / 300;
    }
    history.learn(sizes.values, need(prompt, tokens), true);
  }
  EXPECT_LE(short_of_need, 9);
  EXPECT_LT(excess, 0.5);
}

TEST(SizeCurve, KnowsWhenItGuesses) {
  detail::SizeCurve history;
  EXPECT_FALSE(history.forecast(given({10})));
  history.learn({10}, 10 << 20, true);
  EXPECT_FALSE(history.forecast(given({5}))->is_guess);
  EXPECT_TRUE(history.forecast(given({100}))->is_guess);
  EXPECT_GE(history.forecast(given({100}))->amount, 100 << 20);
}

TEST(SizeCurve, ForgetsOneLargeRequestAndLearnsNothingLowFromAFailure) {
  detail::SizeCurve history;
  history.learn({}, 600 << 20, true);
  for (int count = 0; count < 100; ++count) history.learn({}, 1 << 20, false);
  EXPECT_GE(history.forecast(given({}))->amount, 600 << 20);
  for (int count = 0; count < 50; ++count) history.learn({}, 1 << 20, true);
  EXPECT_LT(history.forecast(given({}))->amount, 2 << 20);
}

TEST(HeapHistory, WhatTheFirstRequestsPayOnceRefusesNothing) {
  detail::HeapHistory history;
  for (const std::uint64_t megabytes : {40, 30, 0}) {
    history.learn(1000, {0, megabytes << 20, true});
    history.settle(0, false);
  }
  EXPECT_EQ(history.forecast(given({100'000})).certain_bytes, 0);
}

detail::HeapHistory heap_after(const std::vector<std::uint64_t>& volumes, auto megabytes_of) {
  detail::HeapHistory history;
  for (const std::uint64_t volume : volumes) {
    history.learn(volume, {0, static_cast<std::uint64_t>(megabytes_of(volume)) << 20, true});
    history.settle(0, false);
  }
  return history;
}

TEST(HeapHistory, OnlyGrowthThatWasSeenToFollowTheSizesIsCertain) {
  const auto constant = [](auto /*volume*/) { return 8; };
  const auto linear = [](auto volume) { return volume; };
  for (const std::vector<std::uint64_t>& volumes :
       {std::vector<std::uint64_t>{10, 20, 30, 40}, {10, 10, 10, 10}}) {
    EXPECT_EQ(heap_after(volumes, constant).forecast(given({5000})).certain_bytes, 0);
  }
  EXPECT_EQ(heap_after({10, 10, 10}, linear).forecast(given({5000})).certain_bytes, 0);
  EXPECT_GT(heap_after({10, 20, 40}, linear).forecast(given({5000})).certain_bytes, 4000ULL << 20);
  detail::RequestSizes an_id = given({5000});
  an_id.lengths.clear();
  EXPECT_EQ(heap_after({10, 20, 40}, linear).forecast(an_id).certain_bytes, 0);
}

TEST(HeapHistory, TwoSamplesOfAboutOneSizeDoNotHideHowItGrows) {
  const auto history =
      heap_after({5, 10, 29, 30}, [](auto volume) { return volume == 30 ? 28 : volume; });
  EXPECT_GT(history.forecast(given({3000})).certain_bytes, 2000ULL << 20);
}

TEST(HeapHistory, NoiseInASmallSampleDoesNotHideHowItGrows) {
  const auto history =
      heap_after({2, 4, 8, 18}, [](auto volume) { return volume == 8 ? 12 : volume; });
  EXPECT_GE(history.forecast(given({96})).bytes, 96 << 20);
}

TEST(PlanFile, HoldsWhatWasLearnedOfRequests) {
  const PlanFile stored = load_plan_file(MEMPLAN_FIXTURES "/plans_v3.json");
  ASSERT_EQ(stored.requests.size(), 2);
  EXPECT_FALSE(stored.plans.empty());
  detail::RequestHistory history;
  history.add(stored.requests[1]);
  EXPECT_GE(history.forecast(given({1000, 1000})).tensors->amount, 12'000'000);
  EXPECT_GE(history.forecast(given({1000, 1000})).heap.bytes, 8'000'000);

  std::string text = format_plan_file(stored);
  EXPECT_EQ(parse_plan_file(text).requests, stored.requests);
  text.replace(text.find("[1000,1000]"), 5, "[1001");
  EXPECT_THROW(parse_plan_file(text), Error);
}

}  // namespace
}  // namespace memplan::test
