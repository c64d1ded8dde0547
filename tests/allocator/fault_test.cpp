#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <latch>

#include "memplan/error.h"
#include "memplan/files.h"
#include "support/mock_files.h"
#include "support/programs.h"

// The heap fails on demand. One count is for the test's thread and one for the planning thread.
namespace {

thread_local bool is_test_thread = false;
std::atomic<long> news_left_here{-1};
std::atomic<long> news_left_elsewhere{-1};
std::atomic<unsigned> microseconds_a_new_elsewhere{0};
std::atomic<std::size_t> largest_new{SIZE_MAX};
std::atomic<bool> ignores_hints{false};
thread_local std::function<void()>* before_large_new = nullptr;

}  // namespace

// Linux 6.7 and 6.8 ignore the hint of a large mapping unless the 2 MB after it are free too.
extern "C" void* mmap(void* at, std::size_t size, int access, int flags, int file,
                      off_t offset) noexcept {
  if (ignores_hints && (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == 0) at = nullptr;
  return reinterpret_cast<void*>(syscall(SYS_mmap, at, size, access, flags, file, offset));
}

[[gnu::visibility("default"), gnu::noinline]] void* operator new(std::size_t size) {
  auto& left = is_test_thread ? news_left_here : news_left_elsewhere;
  if (left == 0 || size > largest_new) throw std::bad_alloc();
  if (left > 0) --left;
  if (size > 1 << 16 && before_large_new != nullptr) (*std::exchange(before_large_new, nullptr))();
  if (microseconds_a_new_elsewhere > 0 && !is_test_thread) usleep(microseconds_a_new_elsewhere);
  return std::malloc(size);
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* pointer) noexcept {
  std::free(pointer);
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* pointer,
                                                                   std::size_t) noexcept {
  std::free(pointer);
}

namespace memplan::test {
namespace {

// Uses no `new` of its own. The last block outlives the run.
bool serve_without_new(detail::ModelState& model) {
  const auto run = model.open(request_of());
  const Block first(1 << 16);
  const Block second(100);
  const Block third(1 << 16);
  const bool intact = first.check_and_free() && third.check_and_free();
  if (run) detail::close_run(*run, true);
  return second.check_and_free() && intact;
}

const Program all_freed = {{Action::allocate, 0, 1 << 16},
                           {Action::allocate, 1, 100},
                           {Action::allocate, 2, 1 << 16},
                           {Action::free, 0},
                           {Action::free, 2},
                           {Action::free, 1}};

TEST(Fault, TheHeapRunsOutAtEachPointOfTracingAndReplay) {
  is_test_thread = true;
  for (long allowed = 0; allowed < 120; ++allowed) {
    const auto model = make_model({.log_level = "off"});
    if (allowed % 2 == 1) warm_up(*model, all_freed);
    news_left_here = allowed / 2;
    bool intact = true;
    for (int run = 0; run < 2; ++run) intact &= serve_without_new(*model);
    news_left_here = -1;
    ASSERT_TRUE(intact) << allowed;
    ASSERT_TRUE(Host::pool().check_invariants());
    warm_up(*model, all_freed);
    ASSERT_EQ(model->stats().plans, 1) << allowed;
  }
}

TEST(Fault, TheHeapRunsOutWhilePlanning) {
  is_test_thread = true;
  for (long allowed = 0; allowed < 60; ++allowed) {
    const auto model = make_model({.log_level = "off"});
    news_left_elsewhere = allowed;
    warm_up(*model, all_freed);
    news_left_elsewhere = -1;
    if (allowed == 0) {
      EXPECT_EQ(model->stats().plans, 0);
    }
    warm_up(*model, all_freed);
    ASSERT_EQ(model->stats().plans, 1) << allowed;
  }
}

/// The wait status of a child process that exits with 0 if `body` returns true.
int in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = 0;
  // The parent keeps the time, because a child can hang before fork() returns.
  for (int waited = 0; waitpid(child, &status, WNOHANG) == 0; ++waited) {
    if (waited == 60'000) kill(child, SIGKILL);
    usleep(1000);
  }
  return status;
}

TEST(Fault, ARefusedMappingLeavesRequestsServed) {
  const auto model = make_model({.log_level = "off"});
  warm_up(*model, {{Action::allocate, 0, 64 << 20}, {Action::free, 0}});
  Host::pool().trim();
  EXPECT_EQ(0, in_child([&] {
              rlim_t pages = 0;
              std::ifstream("/proc/self/statm") >> pages;
              const rlimit tight{pages * getpagesize() + (32 << 20), RLIM_INFINITY};
              setrlimit(RLIMIT_AS, &tight);
              return serve(*model, chain(4, 1 << 16)) &&
                     model->stats().deviations_by_reason["arena_refused"] == 1;
            }));
}

TEST(Fault, AFullDiskOrAKillDuringSaveLeavesTheEarlierFile) {
  const auto model = make_model();
  warm_up(*model, chain(200, 64));
  const auto folder =
      std::filesystem::path(testing::TempDir()) / ("save" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  save_plans(model->plans(), folder / "plans.json");
  const auto save_with_little_room = [&](sighandler_t on_full) {
    return in_child([&] {
      const rlimit little{500, 500};
      const rlimit no_core{};
      setrlimit(RLIMIT_FSIZE, &little);
      setrlimit(RLIMIT_CORE, &no_core);
      std::signal(SIGXFSZ, on_full);
      try {
        save_plans(model->plans(), folder / "plans.json");
      } catch (const Error&) {
        return true;
      }
      return false;
    });
  };
  EXPECT_EQ(save_with_little_room(SIG_IGN), 0);
  EXPECT_TRUE(WIFSIGNALED(save_with_little_room(SIG_DFL)));
  EXPECT_EQ(load_plans(folder / "plans.json"), model->plans());
  std::filesystem::remove_all(folder);
}

TEST(Fault, AThreadExitsInTheMiddleOfARun) {
  const auto model = make_model();
  warm_up(*model, all_freed);
  const std::uint64_t used_before = model->stats().pool_used_bytes;
  std::vector<Block> kept;
  std::shared_ptr<detail::RunState> run;
  std::thread([&] {
    run = model->open(request_of());
    kept.emplace_back(1 << 16);
  }).join();
  detail::close_run(*run, true);
  EXPECT_EQ(model->stats().pool_used_bytes - used_before, 1 << 16);
  EXPECT_TRUE(serve(*model, all_freed));
  EXPECT_TRUE(free_all(kept));
}

TEST(Fault, AChildForkedDuringPlanningFinishesThePlanAndExits) {
  std::mt19937 random(1);
  Program long_to_plan;
  for (int part = 0; part < 500; ++part) {
    for (Action action : random_program(random, 64)) {
      action.id += 40 * part;
      long_to_plan.push_back(action);
    }
  }
  for (const int delay : {0, 1, 2, 4, 8}) {
    const auto model = make_model();
    for (int run = 0; run < 2; ++run) serve(*model, long_to_plan);
    std::this_thread::sleep_for(std::chrono::milliseconds(delay));
    EXPECT_EQ(0, in_child([&]() -> bool {
                model->store().wait();
                std::exit(model->stats().plans == 1 ? 0 : 1);
              }));
    model->store().wait();
  }
}

TEST(Fault, AChildProcessServesAndPlansWhateverItsParentWasDoing) {
  const auto model = make_model();
  warm_up(*model, all_freed);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) serve(*model, all_freed);
  });
  for (int child = 0; child < 30; ++child) {
    ASSERT_EQ(0, in_child([&] {
                warm_up(*model, chain(6, 4096), shape_of(1024));
                return serve(*model, all_freed) && model->stats().plans == 2;
              }));
  }
}

TEST(Fault, ForkWaitsForALockThatAnotherThreadHolds) {
  detail::ForkSafeMutex mutex;
  std::latch locked(1);
  bool whole = false;
  const std::jthread holder([&] {
    const std::lock_guard guard(mutex);
    locked.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    whole = true;
  });
  locked.wait();
  EXPECT_EQ(0, in_child([&] { return whole && mutex.try_lock(); }));
}

TEST(Fault, AForkHandlerCannotOutliveWhatItTouches) {
  struct Owner {
    detail::ForkSafeMutex mutex{this, [this] { destroyed_before_the_mutex.clear(); }};
    std::map<int, int> destroyed_before_the_mutex;
  };
  EXPECT_THROW(Owner(), std::logic_error);
}

TEST(Fault, ForkWaitsForEachSystemCallThatThePoolHasUnderWay) {
  Sandbox sandbox;
  detail::Pool& pool = sandbox.pool;
  sandbox.system.pages_seem_written = true;
  void* block = nullptr;
  std::atomic<int> calls_to_skip = 0;
  std::atomic<bool> is_in_call = false;
  sandbox.system.on_call = sandbox.system.on_offer = [&] {
    if (calls_to_skip-- != 0) return;
    is_in_call = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    is_in_call = false;
  };
  const auto fork_during = [&](int skipped, const std::function<void()>& work) {
    calls_to_skip = skipped;
    const std::jthread other(work);
    while (calls_to_skip >= 0) std::this_thread::yield();
    return in_child([&] { return !is_in_call; });
  };
  EXPECT_EQ(0, fork_during(1, [&] { pool.allocate(40 << 20, UINT64_MAX, block); }));
  EXPECT_EQ(0, fork_during(1, [&] { pool.look(); }));
  pool.free(block);
  EXPECT_EQ(0, fork_during(1, [&] { pool.offer_free_pages(); }));
  EXPECT_EQ(0, fork_during(0, [&] { pool.trim(); }));
}

TEST(Fault, AChildWithNoBackgroundThreadGivesBackWhatItFrees) {
  Sandbox sandbox;
  void* block = nullptr;
  sandbox.pool.allocate(8 << 20, UINT64_MAX, block);
  EXPECT_EQ(0,
            in_child([&] { return sandbox.pool.free(block) && !sandbox.system.is_mapped(block); }));
}

TEST(Fault, ParkingInterruptsAJobWhichRunsAgainLater) {
  detail::BackgroundThread background(
      detail::linux_system(), [] { return detail::Seconds(60); }, nullptr);
  std::atomic<int> starts = 0;
  background.start();
  background.submit(&starts, [&] {
    background.run_interruptibly([&](const std::stop_token& stop) {
      const bool is_first = ++starts == 1;
      while (is_first && !stop.stop_requested()) std::this_thread::yield();
    });
  });
  while (starts == 0) std::this_thread::yield();
  EXPECT_TRUE(background.park());
  EXPECT_EQ(starts, 1);
  background.wait(&starts);
  EXPECT_EQ(starts, 2);
}

TEST(Fault, APlanThatParkingInterruptedIsMadeLater) {
  is_test_thread = true;
  const auto model = make_model();
  serve(*model, all_freed);
  microseconds_a_new_elsewhere = 20'000;
  serve(*model, all_freed);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_TRUE(Host::runtime->background.park());
  microseconds_a_new_elsewhere = 0;
  EXPECT_EQ(model->stats().plans, 0);
  model->store().wait();
  EXPECT_EQ(model->stats().plans, 1);
}

TEST(Fault, ThePoolMapsItsOwnHolesOnAKernelThatIgnoresHints) {
  detail::Pool& pool = Host::pool();
  std::array<void*, 3> blocks{};
  pool.allocate(8 << 20, UINT64_MAX, blocks[0]);
  pool.allocate(64, UINT64_MAX, blocks[1]);
  pool.free(blocks[0]);
  pool.trim();
  ignores_hints = true;
  pool.allocate(8 << 20, UINT64_MAX, blocks[2]);
  ignores_hints = false;
  EXPECT_EQ(blocks[2], blocks[0]);
  const auto page = detail::round_up(reinterpret_cast<std::uintptr_t>(blocks[2]), getpagesize());
  EXPECT_EQ(pool.system().map(reinterpret_cast<std::byte*>(page), getpagesize()),
            detail::System::Mapping::occupied);
  EXPECT_TRUE(pool.free(blocks[1]) && pool.free(blocks[2]));
}

TEST(Fault, SlicesThatTheHeapCannotSeparateAreNeverFreed) {
  is_test_thread = true;
  Sandbox sandbox;
  detail::Lease lease;
  ASSERT_EQ(sandbox.pool.open(lease, 4096, UINT64_MAX), detail::Pool::Result::granted);
  detail::LiveSlices live;
  live.insert({{0, 64}});
  live.insert({{128, 256}});
  news_left_here = 0;
  sandbox.pool.close(lease, live);
  void* block = nullptr;
  const auto result = sandbox.pool.allocate(64 << 20, UINT64_MAX, block);
  news_left_here = -1;
  EXPECT_EQ(result, detail::Pool::Result::refused);
  EXPECT_TRUE(sandbox.pool.free(lease.base()));
  EXPECT_EQ(sandbox.pool.used_bytes(), 4096);
}

TEST(Fault, ABlockIsRefusedIfTheHeapCannotHoldTheStatesOfItsPages) {
  Sandbox sandbox;
  void* block = nullptr;
  largest_new = 1024;
  const auto result = sandbox.pool.allocate(1 << 30, UINT64_MAX, block);
  largest_new = SIZE_MAX;
  EXPECT_EQ(result, detail::Pool::Result::refused);
}

[[noreturn]] void exit_during_a_job() {
  static std::atomic<bool> job_ended{false};
  static std::latch job_began(1);
  std::atexit([] { _exit(job_ended ? 0 : 1); });  // Stands for a static object that the job uses.
  detail::BackgroundThread& background = Host::runtime->background;
  background.start();
  background.submit(nullptr, [&] {
    job_began.count_down();
    background.run_interruptibly([](const std::stop_token& stop) {
      while (!stop.stop_requested()) std::this_thread::yield();
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    job_ended = true;
  });
  job_began.wait();
  std::exit(2);
}

TEST(FaultDeathTest, ExitStopsAJobAndWaitsForIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, with no earlier use of memplan.
  EXPECT_EXIT(exit_during_a_job(), testing::ExitedWithCode(0), "");
}

TEST(Fault, AFirstReportCostsNoMoreBesideManyOtherFiles) {
  is_test_thread = true;
  const MockFiles files;
  FakeSystem system;
  system.places = {files.root};
  const auto news_beside = [&](int others) {
    for (int other = 0; other < others; ++other) files.write(std::to_string(other), "");
    news_left_here = 1'000'000;
    detail::Reports(system).post({});
    return 1'000'000 - news_left_here.exchange(-1);
  };
  const long few = news_beside(1);
  EXPECT_LE(news_beside(200), few);
}

TEST(Fault, TheHeapRunsOutAtEachPointOfReporting) {
  is_test_thread = true;
  const MockFiles files;
  files.write("other", "");
  FakeSystem system;
  system.places = {files.root};
  const Finding finding{"leak", 7, "a cause that is long enough", "advice", {{"name", "value"}}};
  const detail::Report report{.scene = {.requests = {{.name = "a name", .sizes = {3, 5}}}},
                              .models = {{.label = "model", .findings = {finding}}}};
  std::vector<detail::Report> read;
  for (long allowed = 0; read.empty(); ++allowed) {
    detail::Reports reports(system);
    try {
      news_left_here = allowed;
      reports.post(report);
      read = reports.collect().live;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next turn has more.
    }
    news_left_here = -1;
    ASSERT_EQ(0, in_child([&] { return detail::Reports(system).collect().damaged.empty(); }))
        << "another process can join after " << allowed;
  }
  EXPECT_EQ(read[0].scene.requests.at(0).sizes, report.scene.requests[0].sizes);
  EXPECT_EQ(read[0].models.at(0).findings.at(0).options, finding.options);
}

TEST(Fault, ARunPostsWhileReportsAreRead) {
  const MockFiles files;
  files.write("other", "");
  FakeSystem system;
  system.places = {files.root};
  EXPECT_EQ(0, in_child([&] {
              detail::Reports reports(system);
              reports.post({});
              bool has_posted = false;
              std::function<void()> post = [&] { has_posted = reports.post_stats("model", {}); };
              before_large_new = &post;  // The buffer for a report's rows.
              return reports.collect().live.size() == 1 && has_posted;
            }));
}

[[noreturn]] void fork_during_first_use() {
  is_test_thread = true;
  microseconds_a_new_elsewhere = 2000;
  std::atomic<bool> made{false};
  std::thread first_user([&] {
    make_model();
    made = true;
  });
  while (!made) {
    const int status = in_child([] {
      microseconds_a_new_elsewhere = 0;
      return make_model() != nullptr;
    });
    if (status != 0) _exit(1);
  }
  _exit(0);
}

TEST(FaultDeathTest, AChildForkedWhileTheFirstModelIsMadeCanMakeItsOwn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(fork_during_first_use(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace memplan::test
