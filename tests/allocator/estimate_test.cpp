#include <gtest/gtest.h>

#include "support/shapes.h"

namespace memplan::test {
namespace {

class Estimates : public testing::Test {
 protected:
  static constexpr std::int64_t mb = 1 << 20;

  // The run holds `bytes` and 64 more.
  void serve_holding(std::int64_t bytes, std::int64_t length = 8) {
    ASSERT_TRUE(serve(*model, pipeline({bytes, 64}), tensor_of({length})));
    model->store().wait();
  }

  detail::Estimate estimate(std::int64_t length = 8) const {
    return model->store().estimate(detail::RunShape(tensor_of({length}), 1));
  }

  Sandbox sandbox;
  std::shared_ptr<detail::ModelState> model = make_model();
};

TEST_F(Estimates, OnlyRunsThatAgreeMakeAShapeCertain) {
  EXPECT_EQ(estimate().likely_bytes, std::nullopt);
  serve_holding(mb);
  EXPECT_EQ(estimate().likely_bytes, mb + 64);
  EXPECT_EQ(estimate().certain_bytes, 0);
  for (int run = 0; run < 5; ++run) serve_holding(mb);
  EXPECT_EQ(estimate().likely_bytes, mb + 64);
  EXPECT_EQ(estimate().certain_bytes, mb + 64);
  serve_holding(mb / 2);
  for (int run = 0; run < 100; ++run) serve_holding(mb);
  EXPECT_EQ(estimate().certain_bytes, 0);
}

TEST_F(Estimates, UnreadValuesMissingInputsAndExtrapolationAreNeverCertain) {
  for (int run = 0; run < 45; ++run) serve_holding(4096L * (2 + run % 15), 2 + run % 15);
  EXPECT_GT(estimate(8).certain_bytes, 0);
  EXPECT_GE(estimate(1000).likely_bytes, 4096 * 1000);
  EXPECT_EQ(estimate(1000).certain_bytes, 0);
  const InputShape inputs = tensor_of({8});
  detail::RunShape with_a_number(inputs, 1);
  with_a_number.unread_values = 1;
  EXPECT_EQ(model->store().estimate(with_a_number).certain_bytes, 0);
  warm_up(*model, pipeline({mb, 64}));
  EXPECT_EQ(model->store().estimate(request_of()).likely_bytes, mb + 64);
  EXPECT_EQ(model->store().estimate(request_of()).certain_bytes, 0);
}

TEST_F(Estimates, SmallRunsBringItDownWheneverTheLargeOneCame) {
  for (const int small_runs_before : {0, 1, 2, 10}) {
    model = make_model();
    for (int run = 0; run < small_runs_before; ++run) serve_holding(mb);
    serve_holding(600 * mb);
    EXPECT_GE(estimate().likely_bytes, 600 * mb);
    for (int run = 0; run < 30; ++run) serve_holding(mb);
    EXPECT_LE(estimate().likely_bytes, 2 * mb) << small_runs_before;
    EXPECT_LE(model->store().choose({tensor_of({8}), 1}).schedule->arena_bytes, 2 * mb);
  }
}

TEST_F(Estimates, AShapeThatKeepsVaryingStaysCovered) {
  std::mt19937 random(1);
  int misses = 0;
  for (int run = 0; run < 2000; ++run) {
    const std::int64_t bytes = run % 70 == 69 ? 8 * mb : 4096 * (1 + random() % 100);
    if (run >= 300 && estimate().likely_bytes < bytes) ++misses;
    serve_holding(bytes);
  }
  EXPECT_EQ(misses, 0);
}

TEST_F(Estimates, WhatDataAddsToOneShapeCountsForItsFamilyForAWhile) {
  for (std::int64_t length = 2; length < 16; ++length) serve_holding(4096 * length, length);
  serve_holding(50 * mb, 20);
  EXPECT_GE(estimate(21).likely_bytes, 50 * mb);
  for (std::int64_t length = 30; length < 60; ++length) serve_holding(4096 * length, length);
  EXPECT_LE(estimate(21).likely_bytes, mb);
}

TEST_F(Estimates, ARunThatFailsOnlyRaisesIt) {
  for (int run = 0; run < 3; ++run) serve_holding(2 * mb);
  for (const std::int64_t bytes : {mb, 9 * mb}) {
    const InputShape inputs = tensor_of({8});
    const auto run = model->open({inputs, 1});
    Block(bytes).check_and_free();
    detail::close_run(*run, false);
    EXPECT_GE(estimate().likely_bytes, std::max(bytes, 2 * mb));
  }
}

TEST_F(Estimates, AModelThatCannotBePlannedIsKnownFromRunsOfAboutThatSize) {
  model = make_model({.max_trace_events = 2, .log_level = "off"});
  for (std::int64_t length = 100; length < 116; ++length) {
    EXPECT_EQ(estimate(120).likely_bytes, std::nullopt);
    serve_holding(mb, length);
  }
  EXPECT_GE(estimate(120).likely_bytes, mb);
  EXPECT_LE(estimate(120).likely_bytes, mb + mb / 20);
  EXPECT_EQ(estimate(120).certain_bytes, 0);
  EXPECT_EQ(estimate(5000).likely_bytes, std::nullopt);
}

TEST_F(Estimates, AVaryingShapesWorstIsStoredWithItsPlan) {
  for (const std::int64_t bytes : {mb, mb, mb, 9 * mb, mb}) serve_holding(bytes);
  const Plan stored = model->plans().at(0);
  model = make_model();
  model->add({.plans = {stored}});
  for (int run = 0; run < 3; ++run) serve_holding(mb);
  EXPECT_GE(estimate().likely_bytes, 9 * mb);
  EXPECT_EQ(estimate().certain_bytes, 0);
}

}  // namespace
}  // namespace memplan::test
