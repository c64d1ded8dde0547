#include <gtest/gtest.h>

#include <random>

#include "admission/request_history.h"
#include "memplan/error.h"
#include "memplan/files.h"

namespace memplan::test {
namespace {

detail::RequestSizes given(const std::vector<std::uint64_t>& values) {
  std::uint64_t volume = 1;
  for (const std::uint64_t value : values) volume *= value;
  return {values, values, {}, volume, 0, true, !values.empty()};
}

// A prompt, the new tokens, and a seed that sizes do not follow.
TEST(TensorHistory, CoversAQuadraticNeedClosely) {
  const auto need = [](std::uint64_t prompt, std::uint64_t tokens) {
    return 96 * prompt * prompt + 20'000 * (prompt + tokens) + 3'000'000;
  };
  std::mt19937 random(1);
  detail::TensorHistory history;
  int short_of_need = 0;
  double excess = 0;
  for (int count = 0; count < 400; ++count) {
    const std::uint64_t prompt = 20 + random() % 1500;
    const std::uint64_t tokens = 10 + random() % 100;
    const detail::RequestSizes sizes = given({prompt, tokens, 1 + random() % 100'000});
    if (count >= 100) {
      const auto ratio = static_cast<double>(history.forecast(sizes)->bytes) / need(prompt, tokens);
      short_of_need += ratio < 0.95 ? 1 : 0;
      excess += (ratio - 1) / 300;
    }
    history.learn(sizes.values, need(prompt, tokens), true);
  }
  EXPECT_LE(short_of_need, 9);
  EXPECT_LT(excess, 0.5);
}

TEST(TensorHistory, KnowsWhenItGuesses) {
  detail::TensorHistory history;
  EXPECT_FALSE(history.forecast(given({10})));
  history.learn({10}, 10 << 20, true);
  EXPECT_FALSE(history.forecast(given({5}))->is_guess);
  EXPECT_TRUE(history.forecast(given({100}))->is_guess);
  EXPECT_GE(history.forecast(given({100}))->bytes, 100 << 20);
}

TEST(TensorHistory, ForgetsOneLargeRequestAndLearnsNothingLowFromAFailure) {
  detail::TensorHistory history;
  history.learn({}, 600 << 20, true);
  for (int count = 0; count < 100; ++count) history.learn({}, 1 << 20, false);
  EXPECT_GE(history.forecast(given({}))->bytes, 600 << 20);
  for (int count = 0; count < 50; ++count) history.learn({}, 1 << 20, true);
  EXPECT_LT(history.forecast(given({}))->bytes, 2 << 20);
}

TEST(HeapHistory, WhatTheFirstRequestsPayOnceRefusesNothing) {
  detail::HeapHistory history;
  for (const std::uint64_t megabytes : {40, 30, 0}) {
    history.learn(1000, {0, megabytes << 20, true});
    history.settle(0, false);
  }
  EXPECT_EQ(history.forecast(given({100'000})).least_bytes, 0);
}

TEST(PlanFile, HoldsWhatWasLearnedOfRequests) {
  const PlanFile stored = load_plan_file(MEMPLAN_FIXTURES "/plans_v3.json");
  ASSERT_EQ(stored.requests.size(), 2);
  EXPECT_FALSE(stored.plans.empty());
  detail::RequestHistory history;
  history.add(stored.requests[1]);
  EXPECT_GE(history.forecast(given({1000, 1000})).tensors->bytes, 12'000'000);
  EXPECT_GE(history.forecast(given({1000, 1000})).heap.bytes, 8'000'000);

  std::string text = format_plan_file(stored);
  EXPECT_EQ(parse_plan_file(text).requests, stored.requests);
  text.replace(text.find("[1000,1000]"), 5, "[1001");
  EXPECT_THROW(parse_plan_file(text), Error);
}

}  // namespace
}  // namespace memplan::test
