#include <gmock/gmock.h>

#include <future>

#include "memplan/memory_limit_error.h"
#include "support/shapes.h"

namespace memplan::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::int64_t mb = 1 << 20;

// It holds 1.25 times its size early on, and little from then on.
Program early_peak(std::int64_t megabytes) {
  return pipeline({megabytes * mb, megabytes * mb / 4, 64 << 10, 64 << 10, 64 << 10, 64});
}

// A request on the calling thread, which the test takes through its program step by step.
class OpenRequest {
 public:
  OpenRequest(detail::ModelState& model, std::int64_t megabytes)
      : shape_(tensor_of({megabytes})),
        program_(early_peak(megabytes)),
        run_(model.open(detail::RunShape(shape_, 1))) {
    if (!run_->refusal()) return;
    detail::close_run(*run_, false);
    std::rethrow_exception(run_->refusal());
  }
  ~OpenRequest() {
    detail::close_run(*run_, done_ == program_.size());
    for (const auto& [id, block] : live_) EXPECT_TRUE(block.check_and_free());
  }

  void pass_the_peak() { go_to(5); }
  void finish() { go_to(program_.size()); }

 private:
  void go_to(std::size_t end) {
    for (; done_ < end; ++done_) {
      const Action action = program_[done_];
      if (action.kind == Action::allocate) {
        live_.emplace(action.id, action.size);
      } else {
        EXPECT_TRUE(live_.extract(action.id).mapped().check_and_free());
      }
    }
  }

  const InputShape shape_;
  const Program program_;
  const std::shared_ptr<detail::RunState> run_;
  std::map<int, Block> live_;
  std::size_t done_ = 0;
};

class Limit : public testing::Test {
 protected:
  Limit() { system.outside_bytes = 100 * mb; }
  ~Limit() override {
    unsetenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY");
    unsetenv("LRU_CACHE_CAPACITY");
  }

  // Runs may have about 185 MB.
  std::shared_ptr<detail::ModelState> warm_model(Options options = {.memory_limit = "300M"}) {
    auto model = make_model(std::move(options));
    for (std::int64_t megabytes = 2; megabytes < 16; ++megabytes) {
      OpenRequest(*model, megabytes).finish();
      model->store().wait();
    }
    return model;
  }

  static std::future<void> start(detail::ModelState& model, std::int64_t megabytes) {
    return std::async(std::launch::async,
                      [&model, megabytes] { OpenRequest(model, megabytes).finish(); });
  }

  static std::future<void> start_waiting(detail::ModelState& model, std::int64_t megabytes) {
    const std::uint64_t waits = model.stats().waits;
    std::future<void> request = start(model, megabytes);
    while (model.stats().waits == waits) std::this_thread::yield();
    return request;
  }

  std::uint64_t most_held() {
    return system.outside_bytes + sandbox.pool.usage().peak_resident_bytes;
  }

  Sandbox sandbox;
  FakeSystem& system = sandbox.system;
};

TEST_F(Limit, ARunWaitsUntilAnotherIsPastItsPeak) {
  const auto model = warm_model();
  OpenRequest first(*model, 100);
  auto second = start_waiting(*model, 100);
  EXPECT_EQ(model->stats().queue_length, 1);
  system.pass(2);
  first.pass_the_peak();
  second.get();
  const Stats stats = model->stats();
  EXPECT_EQ(stats.queue_length, 0);
  EXPECT_EQ(stats.queue_peak_length, 1);
  EXPECT_EQ(stats.wait_seconds, 2);
  EXPECT_EQ(stats.limit_bytes, 300 * mb);
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, SmallRunsOvertakeALargeOneButDoNotStarveIt) {
  const auto model = warm_model();
  std::optional<OpenRequest> first(std::in_place, *model, 60);
  auto large = start_waiting(*model, 130);
  for (int count = 0; count < 40; ++count) start(*model, 2).get();   // They fit beside it.
  for (int count = 0; count < 16; ++count) start(*model, 40).get();  // These do not.
  auto held_back = start_waiting(*model, 40);
  first.reset();
  large.get();
  held_back.get();
  EXPECT_EQ(model->stats().waits, 2);
}

TEST_F(Limit, ARequestThatCanNeverFitIsRefusedAtOnce) {
  const auto model = warm_model();
  const OpenRequest other(*model, 2);
  EXPECT_THAT([&] { start(*model, 1000).get(); },
              ThrowsMessage<MemoryLimitError>(AllOf(HasSubstr("for 1000, which needs 1363."),
                                                    HasSubstr("memory_limit is 314.6 MB"))));
  start(*model, 100).get();
  EXPECT_EQ(model->stats().refusals, 1);
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Limit, FromAColdStartRunsGoOneByOneAndAreCaughtAtTheAllocation) {
  const auto model = make_model({.memory_limit = "300M"});
  std::optional<OpenRequest> first(std::in_place, *model, 2);
  auto second = start_waiting(*model, 170);
  first.reset();
  system.sleeps_pass_time = true;
  EXPECT_THAT([&] { second.get(); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("at least 222.8 MB")));
  OpenRequest(*model, 140).finish();
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, AModelThatCannotBePredictedIsNotServedOneByOneForEver) {
  const auto model =
      make_model({.max_trace_events = 2, .log_level = "off", .memory_limit = "300M"});
  for (int count = 0; count < 16; ++count) OpenRequest(*model, 20).finish();
  OpenRequest(*model, 130).finish();
  const OpenRequest first(*model, 20);
  start(*model, 20).get();
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Limit, APredictionThatIsTooLowWaitsAtTheAllocation) {
  const auto model = warm_model();
  std::optional<OpenRequest> first(std::in_place, *model, 100);
  auto liar = std::async(std::launch::async,
                         [&] { return serve(*model, early_peak(100), tensor_of({2})); });
  while (model->stats().waits == 0) std::this_thread::yield();
  first.reset();
  EXPECT_TRUE(liar.get());
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, OfTwoRunsThatWaitForEachOthersMemoryOneIsRefused) {
  const auto model = warm_model();
  const auto inner = warm_model();
  system.sleeps_pass_time = true;
  std::atomic<int> open = 0;
  const auto nest = [&] {
    const OpenRequest outer(*model, 50);
    for (++open; open < 2;) std::this_thread::yield();
    try {
      OpenRequest(*inner, 70).finish();
      return 1;
    } catch (const MemoryLimitError&) {
      return 0;
    }
  };
  auto other = std::async(std::launch::async, nest);
  const int served = nest();
  EXPECT_EQ(served + other.get(), 1);
  // From then on, the outer runs leave room for the inner ones.
  system.sleeps_pass_time = false;
  std::optional<OpenRequest> first(std::in_place, *model, 50);
  auto second = start_waiting(*model, 50);
  first.reset();
  second.get();
}

TEST_F(Limit, HeldOutputsGiveARefusalAndNoDeadlock) {
  const auto model = warm_model();
  system.sleeps_pass_time = true;
  std::vector<Block> outputs;
  ASSERT_TRUE(serve(*model, pipeline({100 * mb}), outputs));
  EXPECT_THAT([&] { OpenRequest(*model, 100); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("tensors hold 104.9 MB")));
  ASSERT_TRUE(free_all(outputs));
  OpenRequest(*model, 100).finish();
}

TEST_F(Limit, ARunThatWaitsForAnotherThreadsRunIsNoDeadlock) {
  const auto model = warm_model({.memory_limit = "300M", .max_concurrent_runs = 1});
  system.sleeps_pass_time = true;
  system.threads_are_busy = false;
  const OpenRequest outer(*model, 100);
  start(*model, 2).get();
  EXPECT_THAT([&] { start(*model, 100).get(); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("have stopped")));
}

TEST_F(Limit, MaxWaitSecondsEndsAWait) {
  system.sleeps_pass_time = true;
  for (const double seconds : {0, 30}) {
    const auto model = warm_model({.memory_limit = "300M", .max_wait_seconds = seconds});
    const OpenRequest first(*model, 100);
    EXPECT_THAT([&] { start(*model, 100).get(); },
                ThrowsMessage<MemoryLimitError>(HasSubstr("max_wait_seconds")));
    EXPECT_NEAR(model->stats().wait_seconds, seconds, 0.1);
  }
}

TEST_F(Limit, TheHeapAndThePoolGiveBackBeforeARunIsRefused) {
  const auto model = warm_model();
  OpenRequest(*model, 130).finish();
  system.free_heap_bytes = 150 * mb;
  system.pass(1);
  OpenRequest(*model, 2).finish();
  EXPECT_LE(system.anonymous_bytes(), 300 * mb);
  OpenRequest(*model, 130).finish();
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Limit, MemoryThatOtherCodeOnceHeldRefusesNothing) {
  const auto model = make_model({.memory_limit = "300M"});
  system.outside_bytes = 250 * mb;
  OpenRequest(*model, 2).finish();
  system.outside_bytes = 100 * mb;
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRequest(*model, 130).finish());
}

TEST_F(Limit, NeitherUnwrittenPagesNorAFailedLookMakeRoom) {
  const auto model = warm_model();
  system.sleeps_pass_time = true;
  std::vector<Block> unwritten;
  ASSERT_TRUE(serve(*model, pipeline({100 * mb}), unwritten));
  for (const bool tells_memory : {true, false}) {
    system.tells_memory = tells_memory;
    for (int count = 0; count < 40; ++count, system.pass(1)) OpenRequest(*model, 2).finish();
    EXPECT_THROW(OpenRequest(*model, 100), MemoryLimitError);
  }
  ASSERT_TRUE(free_all(unwritten));
}

TEST_F(Limit, TheCachesOfIdleThreadsLeaveTheRoomToRuns) {
  const auto model = warm_model();
  for (int count = 0; count < 32; ++count) {
    std::jthread([&] {
      OpenRequest request(*model, 2);
      system.outside_bytes += FakeSystem::thread_cache_bytes = 10 * mb;
      system.pass(1);
      request.finish();
    });
  }
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRequest(*model, 110).finish());
}

TEST_F(Limit, WhatPoolBudgetSendsToMallocCountsToo) {
  const auto model =
      make_model({.pool_budget = 1 * mb, .log_level = "off", .memory_limit = "300M"});
  system.sleeps_pass_time = true;
  OpenRequest(*model, 140).finish();
  EXPECT_THROW(OpenRequest(*model, 300).finish(), MemoryLimitError);
}

TEST_F(Limit, TheSmallestCountsForAllModelsWhileItsOwnLives) {
  const auto model = warm_model({});
  auto generous = make_model({.memory_limit = "25%"});
  EXPECT_EQ(model->stats().limit_bytes, FakeSystem::room / 4);
  testing::internal::CaptureStderr();
  auto tight = make_model({.memory_limit = 50 * mb});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the process already holds"));
  EXPECT_THAT([&] { OpenRequest(*model, 2); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("below the 104.9 MB")));
  tight.reset();
  OpenRequest(*model, 2).finish();
}

TEST_F(Limit, RunsStartInOrderOfArrival) {
  const auto model = warm_model({.max_concurrent_runs = 1});
  std::optional<OpenRequest> first(std::in_place, *model, 2);
  std::vector<int> order;  // Only the one open run touches it.
  std::vector<std::jthread> threads;
  for (int turn = 0; turn < 6; ++turn) {
    threads.emplace_back([&, turn] {
      const OpenRequest request(*model, 20 - 3 * turn);
      order.push_back(turn);
    });
    while (model->stats().queue_length <= static_cast<unsigned>(turn)) std::this_thread::yield();
  }
  first.reset();
  threads.clear();
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST_F(Limit, ACrowdStaysWithinIt) {
  const auto model = make_model({.memory_limit = "300M"});
  std::vector<std::jthread> clients(8);
  for (unsigned seed = 0; seed < clients.size(); ++seed) {
    clients[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int count = 0; count < 40; ++count) {
        OpenRequest request(*model, random() % 4 == 0 ? 60 + random() % 70 : 2 + random() % 20);
        std::this_thread::yield();
        if (random() % 8 != 0) request.finish();
        if (random() % 8 == 0) model->store().wait();
        system.pass(0.001);
      }
    });
  }
  clients.clear();
  EXPECT_GT(model->stats().waits, 0);
  EXPECT_EQ(sandbox.pool.usage().used_bytes, 0);
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, AutoFollowsTheCoresAndTheIntraOpThreads) {
  const detail::Limits limits({.max_concurrent_runs = " Auto"}, system);
  EXPECT_EQ(limits.max_runs(1), 6);
  EXPECT_EQ(limits.max_runs(4), 2);
  EXPECT_EQ(limits.max_runs(16), 1);
}

TEST_F(Limit, BadValuesAreErrors) {
  for (const char* text : {"0", "0%", "101%", "%", "0.8", "-1", "1GB", "auto"}) {
    EXPECT_THROW(make_model({.memory_limit = text}), Error) << text;
  }
  EXPECT_THROW(make_model({.max_wait_seconds = -1}), Error);
  EXPECT_THROW(make_model({.max_concurrent_runs = 0}), Error);
  EXPECT_THROW(make_model({.kernel_cache = "few"}), Error);
  EXPECT_EQ(make_model({.memory_limit = "Off"})->stats().limit_bytes, 0);
}

TEST_F(Limit, KernelCachesAreBoundedOnlyIfAskedAndInTime) {
  const char* const variable = "ONEDNN_PRIMITIVE_CACHE_CAPACITY";
  make_model({.max_concurrent_runs = 2});
  EXPECT_STREQ(std::getenv(variable), nullptr);
  system.has_kernels = true;
  testing::internal::CaptureStderr();
  make_model({.kernel_cache = 64});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("too late"));
  system.has_kernels = false;
  make_model({.memory_limit = "1G"});
  EXPECT_STREQ(std::getenv(variable), "256");
  setenv(variable, "7", 1);
  testing::internal::CaptureStderr();
  make_model({.kernel_cache = 64});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("has no effect"));
  EXPECT_STREQ(std::getenv(variable), "7");
}

}  // namespace
}  // namespace memplan::test
