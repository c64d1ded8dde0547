#include <latch>

#include "admission/limit_fixture.h"

namespace memplan::test {
namespace {

TEST_F(Limit, ARunWaitsUntilAnotherIsPastItsPeak) {
  const auto model = warm_model();
  OpenRun first(*model, 100);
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
  std::optional<OpenRun> first(std::in_place, *model, 60);
  auto large = start_waiting(*model, 120);
  for (int count = 0; count < 40; ++count) start(*model, 40).get();
  std::promise<void> started;
  std::promise<void> may_end;
  auto overtaker = std::async(std::launch::async, [&] {
    const OpenRun run(*model, 40);
    started.set_value();
    may_end.get_future().wait();
  });
  started.get_future().wait();
  first.reset();
  auto held_back = start_waiting(*model, 40);
  may_end.set_value();
  overtaker.get();
  large.get();
  held_back.get();
  EXPECT_EQ(model->stats().waits, 2);
}

TEST_F(Limit, AnImpossibleAllocationIsRefusedAtOnceBesideOthers) {
  for (const auto& model : {warm_model(), make_model()}) {
    const auto other_model = warm_model();
    const OpenRun other(*other_model, 2);
    const MemoryLimitError error = refusal_of([&] { start(*model, 1000).get(); });
    EXPECT_EQ(error.reason, Reason::too_large);
    EXPECT_EQ(error.needed_bytes, model->predict({tensor_of({1000}), 1}).value_or(1000 * mb));
    EXPECT_NEAR(error.available_bytes, 190 * mb, 5 * mb);
    EXPECT_THAT(error.what(),
                AllOf(HasSubstr("for 1000, which needs"), HasSubstr(" out of memory."),
                      HasSubstr("memory_limit is 300.0 MiB")));
    EXPECT_EQ(detail::refusal_behind(std::string("in forward\n") + error.what())->needed_bytes,
              error.needed_bytes);
    EXPECT_EQ(model->stats().refusals, 1);
    EXPECT_EQ(model->stats().waits, 0);
  }
}

TEST_F(Limit, AnEstimateThatIsTooHighRefusesNothing) {
  const auto model = warm_model();
  for (int count = 0; count < 4; ++count) OpenRun(*model, 1000, early_peak(9)).finish();
  EXPECT_LT(model->predict({tensor_of({1000}), 1}), 20 * mb);
}

TEST_F(Limit, AnArenaThatDoesNotSuitARunMakesRoomForIt) {
  const auto model = make_model({.memory_limit = "300M"});
  const auto program = [](std::int64_t megabytes) { return pipeline({mb, megabytes * mb, 64}); };
  warm_up(*model, program(140), tensor_of({5}));
  EXPECT_TRUE(serve(*model, program(150), tensor_of({5})));
  EXPECT_EQ(sandbox.pool.usage().used_bytes, 0);
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, OneThatWasTooLargeRefusesNoOtherOfItsShape) {
  const auto model = warm_model();
  for (const std::int64_t length : {5, 40}) {
    for (int count = 0; count < 3; ++count) {
      refusal_of([&] { OpenRun(*model, length, early_peak(170)).finish(); });
    }
    OpenRun(*model, length).finish();
  }
}

TEST_F(Limit, ATrimIsBelievedWhicheverThreadSamplesAfterIt) {
  detail::ForkSafeMutex mutex;
  detail::Lock lock(mutex);
  detail::Meter meter(sandbox.pool);
  system.free_heap_bytes = 50 * mb;
  meter.look(lock, 1);
  ASSERT_EQ(meter.outside_bytes(), 150 * mb);
  bool was_overtaken = false;
  system.on_call = [&] {
    if (system.free_heap_bytes > 0 || std::exchange(was_overtaken, true)) return;
    system.pass(1);
    detail::Lock other(mutex);
    meter.look(other, 1);
  };
  meter.trim(lock);
  system.on_call = [] {};
  EXPECT_TRUE(was_overtaken);
  EXPECT_EQ(meter.outside_bytes(), 100 * mb);
}

TEST_F(Limit, FromAColdStartRunsGoOneByOneAndAreCaughtAtTheAllocation) {
  const auto model = make_model({.memory_limit = "300M"});
  std::optional<OpenRun> first(std::in_place, *model, 2);
  auto second = start_waiting(*model, 170);
  first.reset();
  EXPECT_THAT([&] { second.get(); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("at least 212.5 MiB")));
  OpenRun(*model, 140).finish();
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, ACrowdThatIsAllUnderestimatedIsAllServed) {
  const auto model = warm_model({.memory_limit = "300M", .max_concurrent_runs = "off"});
  Program growing;
  for (int id = 0; id < 10; ++id) growing.push_back({Action::allocate, id, 15 * mb});
  std::latch all_open(16);
  std::vector<std::future<void>> crowd(16);
  for (auto& client : crowd) {
    client = std::async(std::launch::async, [&] {
      OpenRun run(*model, 2, growing);
      all_open.arrive_and_wait();
      run.finish();
    });
  }
  for (auto& client : crowd) EXPECT_NO_THROW(client.get());
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, AModelThatCannotBePredictedIsNotServedOneByOneForEver) {
  const auto model =
      make_model({.max_trace_events = 2, .log_level = "off", .memory_limit = "300M"});
  for (int count = 0; count < 16; ++count) OpenRun(*model, 20).finish();
  OpenRun(*model, 130).finish();
  const OpenRun first(*model, 20);
  start(*model, 20).get();
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Limit, APredictionThatIsTooLowWaitsAtTheAllocation) {
  const auto model = warm_model();
  std::optional<OpenRun> first(std::in_place, *model, 100);
  auto liar = std::async(std::launch::async,
                         [&] { return serve(*model, early_peak(100), tensor_of({2})); });
  while (model->stats().waits == 0) std::this_thread::yield();
  first.reset();
  EXPECT_TRUE(liar.get());
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, OfRunsThatAllWaitForEachOthersMemoryOnlyOneIsRefused) {
  const auto model = warm_model();
  const auto inner = warm_model();
  std::latch all_open(3);
  const auto nest = [&](std::int64_t megabytes) {
    OpenRun outer(*model, megabytes);
    outer.go_to(2);  // A run that starts among waiting ones may have no arena.
    all_open.arrive_and_wait();
    OpenRun(*inner, 70).finish();
  };
  auto largest = std::async(std::launch::async, nest, 60);
  std::array others = {std::async(std::launch::async, nest, 20),
                       std::async(std::launch::async, nest, 20)};
  while (largest.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready)
    watch_for(0.25);
  EXPECT_EQ(refusal_of([&] { largest.get(); }).reason, Reason::busy);
  for (auto& other : others) other.get();
}

TEST_F(Limit, ARunLearnsWhatTheRunsInsideItNeed) {
  const auto model = warm_model();
  const auto inner = warm_model();
  {
    OpenRun outer(*model, 20);
    OpenRun(*inner, 70).finish();
    outer.finish();
  }
  std::optional<OpenRun> first(std::in_place, *model, 20);
  auto second = start_waiting(*model, 20);
  first.reset();
  second.get();
}

TEST_F(Limit, KeptOutputsMakeARequestBusyWithinSecondsAndExhaustNothing) {
  const auto model = warm_model();
  for (int count = 0; count < 40; ++count) OpenRun(*model, 100).finish();
  system.sleeps_pass_time = true;
  std::vector<Block> outputs;
  ASSERT_TRUE(serve(*model, pipeline({120 * mb}), outputs));
  const MemoryLimitError error = refusal_of([&] { OpenRun(*model, 100).finish(); });
  EXPECT_EQ(error.reason, Reason::busy);
  EXPECT_THAT(error.what(),
              AllOf(HasSubstr("tensors outside requests 120.0 MiB"), HasSubstr("request()")));
  EXPECT_LT(model->stats().wait_seconds, 4);
  watch_for(10);
  EXPECT_TRUE(sandbox.runtime.gate.can_serve());
  ASSERT_TRUE(free_all(outputs));
  OpenRun(*model, 100).finish();
}

TEST_F(Limit, AnOutputThatAnotherThreadFreesIsWaitedFor) {
  const auto model = warm_model();
  std::vector<Block> outputs;
  auto large = start_waiting(*model, [&] {
    ASSERT_TRUE(serve(*model, pipeline({100 * mb}), outputs));
    OpenRun(*model, 100).finish();
  });
  watch_for(2);
  ASSERT_TRUE(free_all(outputs));
  large.get();
}

TEST_F(Limit, OutputsThatPileUpExhaustIt) {
  const auto model = warm_model();
  system.sleeps_pass_time = true;
  std::vector<Block> outputs;
  for (int count = 0; count < 40; ++count) OpenRun(*model, 30).finish();
  while (model->stats().headroom_bytes > 20 * mb) outputs.emplace_back(mb);
  watch_for(4);
  EXPECT_FALSE(sandbox.runtime.gate.can_serve());
  ASSERT_TRUE(free_all(outputs));
  EXPECT_TRUE(sandbox.runtime.gate.can_serve());
}

TEST_F(Limit, ARequestAtWorkIsWaitedForAndOneThatSleepsOnlyForAStall) {
  const auto model = warm_model();
  std::optional<OpenRun> slow(std::in_place, *model, 100);
  slow->go_to(1);
  auto patient = start_waiting(*model, 100);
  watch_for(100);
  slow.reset();
  patient.get();

  system.threads_are_busy = false;
  slow.emplace(*model, 100).go_to(1);
  system.sleeps_pass_time = true;
  const MemoryLimitError error = refusal_of([&] { start(*model, 100).get(); });
  EXPECT_EQ(error.reason, Reason::busy);
  EXPECT_THAT(error.what(), HasSubstr("Nothing has made room for 3 s"));
}

TEST_F(Limit, WorkThatARunWaitsForOnAnotherThreadGetsItsTurn) {
  const auto model = make_model({.memory_limit = "300M", .max_concurrent_runs = 1});
  const auto inner = make_model();
  system.sleeps_pass_time = true;
  system.threads_are_busy = false;
  const OpenRun outer(*model, 100);
  start(*inner, 2).get();
  EXPECT_EQ(inner->stats().waits, 0);
  start(*model, 2).get();
  EXPECT_GE(model->stats().wait_seconds, 30);
}

std::vector<std::jthread> eight_runs_that_meet(detail::ModelState& model, std::latch& all_open) {
  std::vector<std::jthread> crowd(8);
  for (auto& client : crowd) {
    client = std::jthread([&] {
      const OpenRun run(model, 2);
      all_open.arrive_and_wait();
    });
  }
  return crowd;
}

TEST_F(Limit, ItGivesTurnsForTheCoresUnlessThoseAreOffAndRefusesNoneForThem) {
  const auto waits_of_a_crowd = [&](Options options) {
    const auto model = warm_model(std::move(options));
    std::latch all_open(9);
    const auto crowd = eight_runs_that_meet(*model, all_open);
    for (all_open.count_down(); !all_open.try_wait(); std::this_thread::yield()) {
      if (model->stats().queue_length == 2) watch_for(0.25);
    }
    return model->stats().waits;
  };
  system.threads_are_busy = false;
  EXPECT_EQ(waits_of_a_crowd({.memory_limit = "300M", .max_concurrent_runs = "off"}), 0);
  EXPECT_EQ(waits_of_a_crowd({.memory_limit = "300M", .max_wait_seconds = 0}), 0);
  EXPECT_EQ(waits_of_a_crowd({.memory_limit = "300M"}), 2);
}

TEST_F(Limit, TurnsDoNotWidenWhileOtherProcessesHaveTheCores) {
  const auto model = warm_model();
  system.threads_are_busy = false;
  system.threads_lack_cores = true;
  std::latch all_open(9);
  const auto crowd = eight_runs_that_meet(*model, all_open);
  while (model->stats().queue_length < 2) std::this_thread::yield();
  watch_for(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // One that was let in would start.
  EXPECT_EQ(model->stats().queue_length, 2);
  system.threads_lack_cores = false;
  for (all_open.count_down(); !all_open.try_wait();) watch_for(0.25);
}

TEST_F(Limit, TensorsOutsideRunsAreStopped) {
  const auto model = make_model({.memory_limit = "300M"});
  OpenRun(*model, 2).finish();
  EXPECT_EQ(refusal_of([] { Block(400 * mb); }).reason, Reason::too_large);
  const Block held(150 * mb);
  auto other = start_waiting(*model, [] { EXPECT_TRUE(Block(150 * mb).check_and_free()); });
  EXPECT_TRUE(held.check_and_free());
  other.get();
  EXPECT_LE(most_held(), 300 * mb);
}

TEST_F(Limit, ALeakIsToldFromALargeRequest) {
  const auto model = warm_model();
  detail::Gate& gate = sandbox.runtime.gate;
  system.sleeps_pass_time = true;
  EXPECT_EQ(refusal_of([&] { OpenRun(*model, 1000).finish(); }).reason, Reason::too_large);
  EXPECT_TRUE(gate.can_serve());
  system.outside_bytes = 299 * mb;
  watch_for(2);
  EXPECT_TRUE(gate.can_serve());  // It may be a spike.
  watch_for(2);
  EXPECT_FALSE(gate.can_serve());
  for (int count = 0; count < 3; ++count) {
    EXPECT_EQ(refusal_of([&] { OpenRun(*model, 8).finish(); }).reason, Reason::exhausted);
  }
  EXPECT_EQ(model->explain().findings.at(0).kind, "exhausted");
  system.outside_bytes = 100 * mb;
  system.pass(1);
  EXPECT_TRUE(gate.can_serve());
  OpenRun(*model, 100).finish();
}

TEST_F(Limit, ASpikeIsWaitedOutAndLastingGrowthIsNot) {
  const auto model = warm_model();
  system.outside_bytes = 295 * mb;
  system.pass(1);
  auto large = start_waiting(*model, 100);
  watch_for(2);
  system.outside_bytes = 100 * mb;
  watch_for(0.5);
  large.get();

  system.outside_bytes = 150 * mb;
  watch_for(0.25);
  system.sleeps_pass_time = true;
  EXPECT_EQ(refusal_of([&] { OpenRun(*model, 130).finish(); }).reason, Reason::too_large);
  const std::uint64_t waits = model->stats().waits;
  EXPECT_EQ(refusal_of([&] { OpenRun(*model, 130).finish(); }).reason, Reason::too_large);
  EXPECT_EQ(model->stats().waits, waits);
}

TEST_F(Limit, ARequestHasOneDeadlineForAllItsWaits) {
  const auto model = warm_model({.memory_limit = "300M", .max_wait_seconds = 3});
  std::optional<Block> held(150 * mb);
  std::latch has_first(1);
  std::latch may_go_on(1);
  auto waiter = start_waiting(*model, [&] {
    const OpenRun run(*model, 2, {});
    EXPECT_TRUE(Block(100 * mb).check_and_free());
    has_first.count_down();
    may_go_on.wait();
    Block(180 * mb).check_and_free();
  });
  watch_for(2);
  held->check_and_free();
  has_first.wait();
  held.emplace(20 * mb);
  may_go_on.count_down();
  while (model->stats().waits < 2) std::this_thread::yield();
  watch_for(1.5);
  EXPECT_THAT([&] { waiter.get(); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("max_wait_seconds")));
  held->check_and_free();
}

TEST_F(Limit, MaxWaitSecondsEndsAWait) {
  system.sleeps_pass_time = true;
  for (const double seconds : {0, 30}) {
    const auto model = warm_model({.memory_limit = "300M", .max_wait_seconds = seconds});
    const OpenRun first(*model, 100);
    EXPECT_THAT([&] { start(*model, 100).get(); },
                ThrowsMessage<MemoryLimitError>(HasSubstr("max_wait_seconds")));
    EXPECT_NEAR(model->stats().wait_seconds, seconds, 0.1);
  }
}

TEST_F(Limit, TheHeapAndThePoolGiveBackBeforeARunIsRefused) {
  const auto model = warm_model();
  OpenRun(*model, 130).finish();
  system.free_heap_bytes = 150 * mb;
  watch_for(1);
  OpenRun(*model, 2).finish();
  EXPECT_LE(system.anonymous_bytes(), 300 * mb);
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRun(*model, 130).finish());
}

TEST_F(Limit, ASpikeDuringTheFirstMeasurementRefusesNothing) {
  const auto model = make_model({.memory_limit = "300M"});
  system.outside_bytes = 400 * mb;
  sandbox.runtime.gate.watch();
  system.outside_bytes = 100 * mb;
  system.free_heap_bytes = 300 * mb;
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRun(*model, 2).finish());
}

TEST_F(Limit, ASpikeJustAfterARefusalIsTrimmedBeforeTheNext) {
  const auto model = make_model({.memory_limit = "300M", .max_wait_seconds = 0});
  OpenRun(*model, 2).finish();
  EXPECT_THROW(OpenRun(*model, 195).finish(), MemoryLimitError);
  system.free_heap_bytes = 250 * mb;
  system.pass(0.003);
  ASSERT_EQ(model->stats().headroom_bytes, 0);
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRun(*model, 20).finish());
}

TEST_F(Limit, MemoryThatOtherCodeOnceHeldRefusesNothing) {
  const auto model = make_model({.memory_limit = "300M"});
  system.outside_bytes = 250 * mb;
  OpenRun(*model, 2).finish();
  system.outside_bytes = 100 * mb;
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRun(*model, 130).finish());
}

TEST_F(Limit, NeitherUnwrittenPagesNorAFailedLookMakeRoom) {
  const auto model = warm_model();
  system.sleeps_pass_time = true;
  std::vector<Block> unwritten;
  ASSERT_TRUE(serve(*model, pipeline({100 * mb}), unwritten));
  for (const bool tells_memory : {true, false}) {
    system.tells_memory = tells_memory;
    for (int count = 0; count < 40; ++count, watch_for(1)) OpenRun(*model, 2).finish();
    EXPECT_THROW(OpenRun(*model, 100).finish(), MemoryLimitError);
  }
  ASSERT_TRUE(free_all(unwritten));
}

TEST_F(Limit, WhereEveryPagePassesForWrittenTheHeadroomIsRight) {
  system.its_accuracy.tells_unwritten_pages = false;
  system.pool_bytes = [this] {
    system.its_accuracy.tells_unwritten_pages = true;
    const std::uint64_t written =
        sandbox.pool.usage().resident_bytes - sandbox.pool.unwritten_bytes();
    system.its_accuracy.tells_unwritten_pages = false;
    return written;
  };
  const auto model = warm_model();
  const Block unwritten(100 * mb);
  watch_for(1);
  EXPECT_NEAR(model->stats().headroom_bytes, 90 * mb, 10 * mb);
  unwritten.check_and_free();
}

TEST_F(Limit, TheCachesOfIdleThreadsLeaveTheRoomToRuns) {
  const auto model = warm_model();
  for (int count = 0; count < 32; ++count) {
    std::jthread([&] {
      OpenRun request(*model, 2);
      system.outside_bytes += FakeSystem::thread_cache_bytes = 10 * mb;
      watch_for(0.25);
      request.finish();
    });
  }
  system.sleeps_pass_time = true;
  EXPECT_NO_THROW(OpenRun(*model, 110).finish());
}

TEST_F(Limit, WhatPoolBudgetSendsToMallocCountsToo) {
  const auto model =
      make_model({.pool_budget = 1 * mb, .log_level = "off", .memory_limit = "300M"});
  system.sleeps_pass_time = true;
  OpenRun(*model, 140).finish();
  EXPECT_THROW(OpenRun(*model, 300).finish(), MemoryLimitError);
}

TEST_F(Limit, TheSmallestCountsForAllModelsWhileItsOwnLives) {
  const auto model = warm_model({});
  auto generous = make_model({.memory_limit = "25%"});
  EXPECT_EQ(model->stats().limit_bytes, FakeSystem::room / 4);
  testing::internal::CaptureStderr();
  auto tight = make_model({.memory_limit = 50 * mb});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the process already holds"));
  system.sleeps_pass_time = true;
  EXPECT_THAT([&] { OpenRun(*model, 2); },
              ThrowsMessage<MemoryLimitError>(HasSubstr("[exhausted")));
  tight.reset();
  OpenRun(*model, 2).finish();
}

TEST_F(Limit, RunsStartInOrderOfArrival) {
  const auto model = warm_model({.max_concurrent_runs = 1});
  std::optional<OpenRun> first(std::in_place, *model, 2);
  std::vector<int> order;  // Only the one open run touches it.
  std::vector<std::jthread> threads;
  for (int turn = 0; turn < 6; ++turn) {
    threads.emplace_back([&, turn] {
      const OpenRun request(*model, 20 - 3 * turn);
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
  const std::jthread clock([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); system.pass(0.001)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  });
  std::vector<std::jthread> clients(8);
  for (unsigned seed = 0; seed < clients.size(); ++seed) {
    clients[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int count = 0; count < 40; ++count) {
        OpenRun request(*model, random() % 4 == 0 ? 60 + random() % 70 : 2 + random() % 20);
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

TEST_F(Limit, BadValuesAreErrors) {
  for (const char* text : {"0", "0%", "101%", "%", "0.8", "-1", "1GB", "auto"}) {
    EXPECT_THROW(make_model({.memory_limit = text}), Error) << text;
  }
  EXPECT_THROW(make_model({.max_wait_seconds = -1}), Error);
  EXPECT_THROW(make_model({.max_concurrent_runs = 0}), Error);
  EXPECT_THROW(make_model({.kernel_cache = "few"}), Error);
  EXPECT_THROW(make_model({.container_memory = "50%"}), Error);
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
