// Real processes on the real system, which share one limit.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "support/shapes.h"

namespace memplan::test {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t mb = 1 << 20;

class Workers : public testing::Test {
 protected:
  struct Shared {
    std::array<std::atomic<std::uint64_t>, 4> served;
    std::atomic<std::uint64_t> refused;
    std::atomic<int> stage;
    std::array<char, 512> folder;
  };

  ~Workers() override {
    for (const pid_t process : processes) {
      if (kill(process, SIGKILL) == 0) waitpid(process, nullptr, 0);
    }
    if (shared.folder[0] != '\0') std::filesystem::remove_all(shared.folder.data());
    munmap(&shared, sizeof shared);
  }

  // Runs may have about 130 MB.
  pid_t start(const std::function<bool(detail::ModelState&)>& work,
              const std::function<void()>& after_its_model = nullptr) {
    const std::string service = "test " + std::to_string(getpid());
    const pid_t process = fork();
    if (process != 0) return processes.emplace_back(process);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    auto model =
        make_model({.memory_limit = "100%", .container_memory = "170M", .service = service});
    model->runtime().gate.service_folder()->string().copy(shared.folder.data(),
                                                          shared.folder.size() - 1);
    const bool succeeded = work(*model);
    detail::Gate& gate = model->runtime().gate;
    if (after_its_model) model.reset(), after_its_model();
    gate.leave_service();
    _exit(succeeded ? 0 : 1);
  }

  int status_of(pid_t process) {
    int status = 0;
    waitpid(process, &status, 0);
    std::erase(processes, process);
    return status;
  }

  static bool serve_megabytes(detail::ModelState& model, std::int64_t megabytes) {
    return serve(model, pipeline({megabytes * mb, 64}), tensor_of({megabytes}));
  }

  pid_t start_serving(std::size_t index, unsigned seed) {
    return start([this, index, seed](detail::ModelState& model) {
      for (std::mt19937 random(seed); shared.stage == 0;) {
        try {
          if (!serve_megabytes(model, random() % 4 == 0 ? 70 : 1 + random() % 8)) return false;
          ++shared.served[index];
        } catch (const MemoryLimitError&) {
          ++shared.refused;
        }
        std::this_thread::sleep_for(200us);
      }
      return true;
    });
  }

  // The test's own time limit ends a hang.
  static void until(const std::function<bool()>& holds) {
    while (!holds()) std::this_thread::sleep_for(1ms);
  }
  void until_served(std::size_t index) {
    until([&, before = shared.served[index].load()] { return shared.served[index] > before + 8; });
  }

  Shared& shared = *static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::vector<pid_t> processes;
};

TEST_F(Workers, AThousandKillsAndStopsLoseNoReservationAndHangNobody) {
  std::mt19937 random(1);
  std::array<pid_t, 4> workers{};
  for (std::size_t index = 0; index < workers.size(); ++index)
    workers[index] = start_serving(index, index);
  for (int count = 0; count < 1000; ++count) {
    const std::size_t index = random() % workers.size();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
    if (random() % 2 == 0) {
      kill(workers[index], SIGKILL);
      ASSERT_EQ(status_of(workers[index]), SIGKILL);
      workers[index] = start_serving(index, random());
    } else {
      kill(workers[index], SIGSTOP);
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 4000));
      kill(workers[index], SIGCONT);
    }
    if (count % 100 == 99) until_served(random() % workers.size());
  }
  for (std::size_t index = 0; index < workers.size(); ++index) until_served(index);
  EXPECT_EQ(shared.refused, 0);
  EXPECT_EQ(status_of(start([](auto& model) { return serve_megabytes(model, 110); })), 0);
  shared.stage = 1;
  for (const pid_t worker : workers) EXPECT_EQ(status_of(worker), 0);
  EXPECT_EQ(status_of(start([](auto& model) { return serve_megabytes(model, 130); })), 0);
  EXPECT_FALSE(std::filesystem::exists(shared.folder.data()));
}

TEST_F(Workers, ALargeRequestWaitsForAnothersAndThenForItsFreePages) {
  const pid_t holder = start([this](detail::ModelState& model) {
    const auto run = model.open(request_of());
    const Block block(100 * mb);
    std::memset(block.bytes, block.fill, block.size);
    shared.stage = 1;
    until([&] { return shared.stage == 2; });
    block.check_and_free();
    detail::close_run(*run, true);
    until([&] { return shared.stage == 3; });
    return model.stats().pool_bytes < 60 * mb && model.stats().service_workers == 2;
  });
  until([&] { return shared.stage == 1; });
  const pid_t waiter = start([this](detail::ModelState& model) {
    const std::jthread releases([&] {
      until([&] { return model.stats().queue_length > 0; });
      shared.stage = 2;
    });
    const bool is_intact = serve_megabytes(model, 100);
    shared.stage = 3;
    until([&] { return shared.stage == 4; });
    return is_intact;
  });
  EXPECT_EQ(status_of(holder), 0);
  shared.stage = 4;
  EXPECT_EQ(status_of(waiter), 0);
}

TEST_F(Workers, OneThatHasDroppedItsModelKeepsNoRoom) {
  const auto hold_and_free = [](detail::ModelState& model) {
    const auto run = model.open(request_of());
    const Block block(100 * mb);
    model.runtime().gate.watch();  // It publishes what it holds.
    block.check_and_free();
    detail::close_run(*run, true);
    return true;
  };
  start(hold_and_free, [this] { shared.stage = 1, pause(); });
  until([&] { return shared.stage == 1; });
  EXPECT_EQ(status_of(start([](auto& model) { return serve_megabytes(model, 100); })), 0);
}

// A forked worker's destructors copy the pages that it shared, which may outlast a stall.
TEST_F(Workers, OneThatIsAtWorkOnItsExitIsWaitedFor) {
  const pid_t staying = start([this](detail::ModelState& model) {
    const pid_t leaving = fork();
    if (leaving == 0) {
      serve_megabytes(model, 1);
      shared.stage = 1;
      until([&] { return shared.stage == 2; });
      model.runtime().gate.leave_service();
      const std::vector<char> copies(100 * mb, 1);
      shared.stage = 3;
      const auto end = std::chrono::steady_clock::now() + 1.5 * detail::Queue::stall;
      while (std::chrono::steady_clock::now() < end) continue;
      _exit(copies.back());
    }
    until([&] { return shared.stage == 1; });
    serve_megabytes(model, 1);
    shared.stage = 2;
    until([&] { return shared.stage == 3 && model.stats().service_bytes > 100 * mb; });
    return serve_megabytes(model, 100) && waitpid(leaving, nullptr, 0) == leaving;
  });
  EXPECT_EQ(status_of(staying), 0);
}

TEST_F(Workers, OneThatIsStoppedKeepsOnlyWhatItHolds) {
  const pid_t stopped = start([this](detail::ModelState& model) {
    const auto alone = model.make_request("first", {.are_given = true});
    alone->enter();
    shared.stage = 1;
    return raise(SIGSTOP) == 0;
  });
  until([&] { return shared.stage == 1; });
  EXPECT_EQ(status_of(start([](auto& model) { return serve_megabytes(model, 100); })), 0);
  kill(stopped, SIGCONT);
}

TEST_F(Workers, DamageToTheirFolderCostsNoRequest) {
  const std::array workers = {start_serving(0, 0), start_serving(1, 1)};
  std::mt19937 random(1);
  for (int count = 0; count < 12; ++count) {
    until_served(0);
    until_served(1);
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator(shared.folder.data(), ignored)) {
      std::string junk(count % 3 == 0 ? 0 : random() % 5000, 0);
      std::ranges::generate(junk, [&] { return static_cast<char>(random()); });
      std::ofstream(file.path()) << junk;
    }
    if (count % 4 == 3) std::filesystem::remove_all(shared.folder.data(), ignored);
  }
  shared.stage = 1;
  for (const pid_t worker : workers) EXPECT_EQ(status_of(worker), 0);
  EXPECT_EQ(shared.refused, 0);
}

TEST_F(Workers, OneThatClosesAllItsFilesFindsNothingOfMemplansInTheNext) {
  const auto closes_all = [](detail::ModelState& model) {
    bool is_untouched = true;
    for (int round = 0; round < 20; ++round) {
      serve_megabytes(model, 1 + round);
      for (int file = 3; file < 1024; ++file) close(file);
      std::array<int, 16> own{};
      for (int& file : own) file = memfd_create("own", 0);
      serve_megabytes(model, 60 + round);
      for (const int file : own) is_untouched &= lseek(file, 0, SEEK_END) <= 0;
    }
    return is_untouched;
  };
  EXPECT_EQ(status_of(start(closes_all)), 0);
}

TEST_F(Workers, ThoseThatAreForkedAndThenChangeTheirUserStillMeet) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can change its user";
  const auto preloads = [this](detail::ModelState& model) {
    for (int count = 0; count < 2; ++count) {
      if (fork() != 0) continue;
      if (setuid(65534) != 0 || !serve_megabytes(model, 1)) _exit(1);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      until([&] { return model.stats().service_workers == 2; });
      ++shared.stage;
      until([&] { return shared.stage == 2; });
      model.runtime().gate.leave_service();
      _exit(0);
    }
    while (wait(nullptr) > 0) continue;
    return shared.stage == 2;
  };
  EXPECT_EQ(status_of(start(preloads)), 0);
}

TEST_F(Workers, ANewOnePredictsItsFirstRequest) {
  start([this](detail::ModelState& model) {
    for (std::int64_t size = 2; size < 16; ++size, model.store().wait())
      serve_megabytes(model, size);
    shared.stage = 1;
    return pause() == 0;
  });
  until([&] { return shared.stage == 1; });
  const auto predicts = [](detail::ModelState& model) {
    const std::uint64_t bytes = model.predict({tensor_of({50}), 1}).value_or(0);
    return bytes >= 50 * mb && bytes < 55 * mb && serve_megabytes(model, 50) &&
           model.stats().runs_replayed == 1;
  };
  EXPECT_EQ(status_of(start(predicts)), 0);
}

}  // namespace
}  // namespace memplan::test
