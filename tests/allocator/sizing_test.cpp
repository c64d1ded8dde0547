#include <gtest/gtest.h>

#include "memplan/files.h"
#include "sizing/common_items.h"
#include "sizing/form.h"
#include "support/shapes.h"

namespace memplan::test {
namespace {

// What a model allocates for a batch and a length.
using Sizes = std::function<Program(std::int64_t, std::int64_t)>;

Program attention(std::int64_t batch, std::int64_t length) {
  const std::int64_t tokens = 256 * batch * length;
  const std::int64_t scores = 16 * batch * length * length;
  return pipeline({tokens, 50'000, tokens, scores, scores, tokens, 4 * tokens, tokens});
}

Program convolutions(std::int64_t batch, std::int64_t length) {
  const std::int64_t first = (length + 2 - 7) / 2 + 1;
  const std::int64_t second = (first + 2 - 3) / 3 + 1;
  return pipeline({64 * batch * first, 512 * batch * second, 128 + 64 * second, 4000 * batch});
}

class Learning : public testing::Test {
 protected:
  void serve_shape(const Sizes& sizes, std::int64_t batch, std::int64_t length) {
    ASSERT_TRUE(serve(*model, sizes(batch, length), tensor_of({batch, length})));
    model->store().wait();
  }

  void serve_shapes(const Sizes& sizes, int count, std::int64_t longest = 100) {
    for (int run = 0; run < count; ++run) {
      const std::int64_t batch = 2 + random() % 3;
      serve_shape(sizes, batch, 8 + random() % longest);
    }
  }

  std::optional<std::uint64_t> predict(const std::vector<std::int64_t>& dims) const {
    return model->predict(detail::RunShape(tensor_of(dims), 1));
  }

  void expect_close_estimate(const Sizes& sizes, std::int64_t batch, std::int64_t length) const {
    const auto truth = static_cast<double>(peak_of(sizes(batch, length)));
    const auto estimate = static_cast<double>(predict({batch, length}).value_or(0));
    EXPECT_GE(estimate, truth) << batch << ',' << length;
    EXPECT_LE(estimate, 1.05 * truth) << batch << ',' << length;
  }

  std::uint64_t arena_for(std::int64_t batch, std::int64_t length) {
    const InputShape shape = tensor_of({batch, length});
    const auto run = model->open(detail::RunShape(shape, 1));
    const std::uint64_t leased = sandbox.pool.usage().used_bytes;
    detail::close_run(*run, false);
    return leased;
  }

  Sandbox sandbox;
  std::shared_ptr<detail::ModelState> model = make_model();
  std::mt19937 random{1};
};

TEST_F(Learning, ConstantProportionalAndQuadraticSizes) {
  serve_shapes(attention, 12);
  expect_close_estimate(attention, 2, 3000);
  expect_close_estimate(attention, 656, 9);
  expect_close_estimate(attention, 2, 2);
}

TEST_F(Learning, SizesThatStridesRound) {
  serve_shapes(convolutions, 12);
  for (std::int64_t length = 5000; length < 5006; ++length) {
    expect_close_estimate(convolutions, 9, length);
    const Stats before = model->stats();
    serve_shape(convolutions, 9, length);
    EXPECT_EQ(model->stats().unplanned_bytes, before.unplanned_bytes);
  }
}

TEST_F(Learning, ANewShapeGetsItsOwnBoundAndTracingDiesDown) {
  serve_shapes(attention, 20);
  const Stats warm = model->stats();
  serve_shapes(attention, 100, 400);
  EXPECT_EQ(model->stats().runs_traced, warm.runs_traced);
  EXPECT_EQ(model->stats().unplanned_bytes, warm.unplanned_bytes);
  for (const auto& [batch, length] : {std::pair(2, 1000), {656, 9}}) {
    const std::uint64_t bound = peak_of(attention(batch, length), false);
    EXPECT_GE(arena_for(batch, length), bound);
    EXPECT_LE(arena_for(batch, length), bound + bound / 10);
  }
}

TEST_F(Learning, OneLongRequestGivesAWideBatchNoHugeArena) {
  for (int run = 0; run < 3; ++run) serve_shape(attention, 2, 1000);
  EXPECT_LE(arena_for(656, 9), 2 * peak_of(attention(656, 9)));
}

TEST_F(Learning, TheLargestArenaThatWasServedIsReported) {
  for (std::int64_t length = 16; length <= 1024; length *= 2) serve_shape(attention, 2, length);
  EXPECT_GE(model->stats().bound_bytes, peak_of(attention(2, 1024), false));
}

TEST_F(Learning, AnOrderThatChangesAtAThreshold) {
  const Sizes two_kernels = [](std::int64_t batch, std::int64_t length) {
    const std::int64_t size = 256 * batch * length;
    return batch * length > 150 ? pipeline({size, 90'000, size, size, 64})
                                : pipeline({size, size, 64});
  };
  serve_shapes(two_kernels, 100);
  const Stats warm = model->stats();
  serve_shapes(two_kernels, 100);
  const Stats end = model->stats();
  EXPECT_LT(100 * (end.unplanned_bytes - warm.unplanned_bytes),
            end.planned_bytes - warm.planned_bytes);
  EXPECT_GE(predict({40, 400}), peak_of(two_kernels(40, 400)));
}

TEST_F(Learning, ALoopThatKeepsWhatEachTurnMakes) {
  const Sizes loop = [](std::int64_t batch, std::int64_t turns) {
    Program program;
    for (int id = 0; id < turns; ++id) program.push_back({Action::allocate, id, 1024UL * batch});
    for (int id = 0; id < turns; ++id) program.push_back({Action::free, id});
    return program;
  };
  serve_shapes(loop, 12);
  expect_close_estimate(loop, 5, 1000);
}

TEST_F(Learning, ThereIsNoAnswerWithoutABasis) {
  EXPECT_EQ(predict({2, 50}), std::nullopt);
  for (std::int64_t length = 10; length < 30; ++length) serve_shape(attention, 2, length);
  expect_close_estimate(attention, 2, 500);
  EXPECT_EQ(predict({3, 20}), std::nullopt);
  EXPECT_EQ(predict({2, 20, 1}), std::nullopt);
  EXPECT_EQ(model->predict(detail::RunShape(tensor_of({2, 20}), 8)), std::nullopt);
}

TEST_F(Learning, DimensionsThatMovedTogetherGiveNoBasisApart) {
  for (std::int64_t side = 2; side < 20; ++side) serve_shape(attention, side, side);
  expect_close_estimate(attention, 60, 60);
  EXPECT_EQ(predict({60, 30}), std::nullopt);
}

TEST_F(Learning, SizesThatDependOnDataGiveTheWorstSeenAndTheMargin) {
  const auto detector = [](std::int64_t boxes) { return pipeline({6400, 640 * boxes, 64}); };
  for (const std::int64_t boxes : {100, 100, 100, 300, 50, 120, 900, 10, 100}) {
    serve_shape([&](auto...) { return detector(boxes); }, 2, 8);
  }
  const auto worst = static_cast<double>(peak_of(detector(900)));
  EXPECT_GE(predict({2, 8}), 1.03 * worst);
  EXPECT_LE(predict({2, 8}), 1.05 * worst);
}

TEST_F(Learning, WhatIsLearnedIsStoredWithThePlans) {
  serve_shapes(attention, 12);
  const std::optional<std::uint64_t> estimate = predict({7, 700});
  std::vector<std::shared_ptr<const detail::Schedule>> loaded;
  for (Plan& plan : parse_plans(format_plans(model->plans()))) {
    loaded.push_back(std::make_shared<detail::Schedule>(std::move(plan)));
  }
  model = make_model();
  model->store().add_plans(loaded);
  ASSERT_TRUE(estimate.has_value());
  EXPECT_EQ(predict({7, 700}), estimate);
  serve_shape(attention, 7, 300);
  EXPECT_EQ(model->stats().unplanned_bytes, 0);
}

TEST_F(Learning, AnOutputInTheWrongSlotPlacesNothingApart) {
  const Sizes usual = [](auto...) { return pipeline({6400, 12800, 25600, 64}); };
  for (int run = 0; run < 3; ++run) serve_shape(usual, 2, 8);
  serve_shape([](auto...) { return pipeline({6400, 25600}); }, 2, 8);
  ASSERT_EQ(model->stats().deviations_by_reason["escaped"], 1);
  serve_shape(usual, 2, 10);
  EXPECT_EQ(model->plans().back().offsets.size(), 3);
}

// The functions hold for a while, and then the same shapes mean something else.
TEST_F(Learning, WrongFunctionsChangeNoResult) {
  for (int era = 0; era < 6; ++era) {
    const unsigned seed = random();
    const Sizes sizes = [&](std::int64_t batch, std::int64_t length) {
      std::mt19937 same_order(seed);
      Program program =
          random_program(same_order, era % 2 == 0 ? 8 * batch * length : length * length);
      while (random() % 3 == 0) depart(program, random);
      return program;
    };
    for (int run = 0; run < 14; ++run) {
      const std::int64_t batch = 2 + random() % 3;
      const std::int64_t length = 4 + random() % 12;
      ASSERT_TRUE(serve(*model, sizes(batch, length), tensor_of({batch, length})));
      if (run % 7 == 6) model->store().wait();
    }
  }
  EXPECT_GT(model->stats().runs_replayed, 50);
  EXPECT_GT(model->stats().deviations_by_reason["oversized"], 0);
}

TEST(CommonItems, AreALongestCommonSubsequence) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<std::uint64_t> one(random() % 20);
    std::vector<std::uint64_t> other(random() % 20);
    for (auto* list : {&one, &other}) std::ranges::generate(*list, [&] { return random() % 3; });
    std::vector longest(one.size() + 1, std::vector<std::size_t>(other.size() + 1));
    for (std::size_t i = 0; i < one.size(); ++i) {
      for (std::size_t j = 0; j < other.size(); ++j) {
        longest[i + 1][j + 1] =
            one[i] == other[j] ? longest[i][j] + 1 : std::max(longest[i][j + 1], longest[i + 1][j]);
      }
    }
    auto places = detail::common_items(one, other);
    std::ranges::sort(places);
    ASSERT_EQ(places.size(), longest.back().back());
    for (std::size_t k = 0; k < places.size(); ++k) {
      ASSERT_EQ(one[places[k].first], other[places[k].second]);
      ASSERT_TRUE(k == 0 || (places[k - 1].first < places[k].first &&
                             places[k - 1].second < places[k].second));
    }
  }
}

// A plan file may hold one, and every factor divides it.
TEST(Forms, ASizeOfZeroIsSearchedLikeAnyOther) {
  const detail::Point huge = {1 << 16};
  const detail::Point small = {2};
  const std::vector<detail::Sighting> sightings = {{&huge, 0}, {&small, 16}};
  EXPECT_FALSE(detail::find_exact_form(sightings));
}

}  // namespace
}  // namespace memplan::test
