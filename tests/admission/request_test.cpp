#include "admission/limit_fixture.h"
#include "run/current_request.h"

namespace memplan::test {
namespace {

thread_local std::shared_ptr<detail::RequestState> request_of_thread;

constexpr detail::RequestCarrier thread_carrier = {
    [] { return request_of_thread; },
    [](const std::shared_ptr<detail::RequestState>&) { return std::shared_ptr<void>(); }};

std::shared_ptr<detail::RequestState> request_for(detail::ModelState& model, std::uint64_t size) {
  return model.make_request("", {{size}, {size}, {}, size, true});
}

// The calling thread works for it.
class OpenRequest {
 public:
  OpenRequest(detail::ModelState& model, std::uint64_t size) : state(request_for(model, size)) {
    state->enter();
    thread_.emplace(*state);
    request_of_thread = state;
  }
  ~OpenRequest() {
    request_of_thread.reset();
    thread_.reset();
    state->release(std::uncaught_exceptions() == 0);
  }

  const std::shared_ptr<detail::RequestState> state;

 private:
  std::optional<detail::WorkingThread> thread_;
};

class Requests : public Limit {
 protected:
  Requests() { detail::set_request_carrier(&thread_carrier); }
  ~Requests() override { detail::set_request_carrier(nullptr); }

  // It keeps a quarter of its size from each of four steps.
  void generate(std::int64_t megabytes) {
    const OpenRequest request(*model, megabytes);
    std::vector<Block> cache;
    for (int step = 0; step < 4; ++step) {
      EXPECT_TRUE(serve(*model, pipeline({mb, megabytes * mb / 4}), cache, tensor_of({megabytes})));
    }
    EXPECT_TRUE(free_all(cache));
  }

  void decode(std::int64_t megabytes) {
    const OpenRequest request(*model, megabytes);
    system.outside_bytes += megabytes * mb;
    most_outside = std::max<std::uint64_t>(most_outside, system.outside_bytes);
    watch_for(0.25);
    system.outside_bytes -= megabytes * mb;
  }

  void learn_to_generate() {
    for (const int megabytes : {8, 20, 40, 70}) {
      generate(megabytes);
      model->store().wait();
    }
  }

  std::shared_ptr<detail::ModelState> model = make_model({.memory_limit = "300M"});
  std::uint64_t most_outside = 0;
};

TEST_F(Requests, OneWaitsBeforeItStartsAndNeverBetweenItsSteps) {
  learn_to_generate();
  std::optional<OpenRequest> first(std::in_place, *model, 70);
  const auto second = request_for(*model, 70);
  second->enter();
  std::optional<detail::WorkingThread> works_for_second(std::in_place, *second);
  auto third = start_waiting(*model, [&] { generate(70); });
  watch_for(12);
  first.reset();
  third.get();
  works_for_second.reset();
  second->release(true);
  EXPECT_EQ(model->stats().waits, 1);
  EXPECT_GT(model->stats().runs_replayed, 0);
}

TEST_F(Requests, MemoryFromMallocIsLearnedAndReserved) {
  for (const int megabytes : {10, 10, 20, 100}) decode(megabytes);
  std::optional<OpenRequest> first(std::in_place, *model, 100);
  auto second = start_waiting(*model, [&] { OpenRequest(*model, 100); });
  first.reset();
  second.get();
}

TEST_F(Requests, OneWhoseMallocAloneWouldNotFitIsNotTried) {
  for (const int megabytes : {5, 10, 20}) decode(megabytes);
  const MemoryLimitError error = refusal_of([&] { decode(400); });
  EXPECT_EQ(error.reason, Reason::too_large);
  EXPECT_THAT(error.what(), HasSubstr("for request(400)"));
  decode(170);
  EXPECT_LE(most_outside, 300 * mb);
}

TEST_F(Requests, MallocsMemoryIsLearnedThoughTheGatesThreadNeverLooks) {
  for (const int megabytes : {5, 10, 20}) {
    std::optional<OpenRequest> request(std::in_place, *model, megabytes);
    system.outside_bytes += megabytes * mb;
    system.pass(0.01);
    request.reset();
    system.outside_bytes -= megabytes * mb;
  }
  EXPECT_EQ(refusal_of([&] { decode(400); }).reason, Reason::too_large);
}

TEST_F(Requests, OneOfANewKindStartsBesideALongOne) {
  const OpenRequest stream(*model, 2);
  const Block held(2 * mb);
  std::async(std::launch::async, [&] {
    const auto request = request_of_thread = model->make_request("new", {{2}, {2}, {}, 2, true});
    request->enter();
    EXPECT_TRUE(Block(2 * mb).check_and_free());
    request->release(true);
    request_of_thread.reset();
  }).get();
  EXPECT_TRUE(held.check_and_free());
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Requests, OneThatPausesWithinItsEstimateKeepsItsRoom) {
  model = make_model({.memory_limit = "300M", .max_wait_seconds = 1});
  learn_to_generate();
  generate(120);
  system.threads_are_busy = false;
  const OpenRequest pausing(*model, 120);
  auto other = start_waiting(*model, [&] { generate(120); });
  watch_for(0.75);
  EXPECT_TRUE(Block(120 * mb).check_and_free());
  watch_for(1);
  EXPECT_EQ(refusal_of([&] { other.get(); }).reason, Reason::busy);
}

TEST_F(Requests, OneThatIsProbablyTooLargeDoesNotWaitLongForIdleTensors) {
  learn_to_generate();
  const Block idle(100 * mb);
  auto large = start_waiting(
      *model, [&] { EXPECT_EQ(refusal_of([&] { generate(240); }).reason, Reason::too_large); });
  const detail::Seconds start = system.now();
  while (large.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready)
    watch_for(0.25);
  EXPECT_LT(system.now() - start, 2 * detail::Queue::stall);
}

TEST_F(Requests, AThreadThatOnlyWorksForOneFreesItsBuffersWhenRoomRunsShort) {
  learn_to_generate();
  const OpenRequest request(*model, 8);
  std::jthread([&] {
    system.outside_bytes += FakeSystem::thread_cache_bytes = 60 * mb;
    watch_for(0.25);
    request_of_thread = request.state;
    OpenRun(*model, 2).finish();
    request_of_thread.reset();
  }).join();
  EXPECT_EQ(system.outside_bytes, 100 * mb);
}

TEST_F(Requests, OtherThreadsDrawOnItAndMayFreeItsTensors) {
  learn_to_generate();
  const OpenRequest request(*model, 140);
  for (int count = 0; count < 8; ++count) {
    std::optional<Block> block;
    std::jthread([&] {
      request_of_thread = request.state;
      OpenRun(*model, 30).finish();
      block.emplace(100 * mb);
      request_of_thread.reset();
    }).join();
    EXPECT_TRUE(block->check_and_free());
  }
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Requests, ItLastsUntilItsLastRunHasEnded) {
  learn_to_generate();
  std::optional<OpenRun> run;
  {
    const OpenRequest request(*model, 140);
    run.emplace(*model, 2);
  }
  auto next = start_waiting(*model, [&] { generate(70); });
  run.reset();
  next.get();
}

TEST_F(Requests, ACallbackHearsOfItsTurnAndACancelledOneHoldsNothing) {
  learn_to_generate();
  std::optional<OpenRequest> first(std::in_place, *model, 140);
  std::vector<int> answered;
  std::vector<std::shared_ptr<detail::RequestState>> waiting;
  for (int index = 0; index < 100; ++index) {
    waiting.push_back(request_for(*model, 140));
    EXPECT_TRUE(waiting.back()->try_enter([&, index] { answered.push_back(index); }));
  }
  for (int index = 1; index < 99; ++index) waiting[index]->release(false);
  first.reset();
  waiting[0]->release(false);  // It was granted, and never heard of it.
  EXPECT_FALSE(waiting[99]->try_enter(nullptr));
  waiting[99]->release(false);
  EXPECT_THAT(answered, testing::ElementsAre(0, 99));
  EXPECT_EQ(model->stats().queue_length, 0);
}

TEST_F(Requests, TheirRunsTakeTurnsOneStepAtATime) {
  model = make_model({.memory_limit = "300M", .max_concurrent_runs = 1});
  learn_to_generate();
  const OpenRequest between_steps(*model, 8);
  std::async(std::launch::async, [&] { generate(8); }).get();
  std::optional<OpenRun> step(std::in_place, *model, 2);
  auto other = start_waiting(*model, [&] { generate(8); });
  step.reset();
  other.get();
}

TEST_F(Requests, WhatWasLearnedIsStoredWithThePlans) {
  learn_to_generate();
  const PlanFile stored = parse_plan_file(format_plan_file(model->content_to_store()));
  model.reset();
  model = make_model({.memory_limit = "300M"});
  model->add(stored);
  const OpenRequest first(*model, 70);
  std::async(std::launch::async, [&] { generate(70); }).get();
  EXPECT_EQ(model->stats().waits, 0);
}

TEST_F(Requests, ACrowdOfThemWithTheGatesOwnThreadStaysWithinTheLimit) {
  system.fail(0);
  std::vector<std::jthread> clients(12);
  for (unsigned seed = 0; seed < clients.size(); ++seed) {
    clients[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      for (int count = 0; count < 12; ++count) {
        const Block input(mb / 2);
        generate(random() % 4 == 0 ? 60 + random() % 70 : 2 + random() % 20);
        EXPECT_TRUE(input.check_and_free());
        system.pass(0.001);
      }
    });
  }
  clients.clear();
  model->store().wait();
  EXPECT_GT(model->stats().waits, 0);
  EXPECT_EQ(sandbox.pool.usage().used_bytes, 0);
  EXPECT_LE(most_held(), 300 * mb);
}

}  // namespace
}  // namespace memplan::test
