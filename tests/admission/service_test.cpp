#include "admission/limit_fixture.h"
#include "admission/service_folder.h"
#include "support/mock_files.h"

namespace memplan::test {
namespace {

class Service : public Limit, protected MockFiles {
 protected:
  Service() {
    std::filesystem::create_directories(root / "shared");
    system.places = {root / "missing", root / "shared"};
    system.mock_container = {.root = root};
  }

  void add_process(int process, int parent, int group, int pss_mb, int anonymous_mb) const {
    const std::string folder = "proc/" + std::to_string(process);
    write(folder + "/stat", std::to_string(process) + " (a) b) S " + std::to_string(parent) + " " +
                                std::to_string(group) + " 0");
    write(folder + "/smaps_rollup",
          "00-ff ---p [rollup]\nRss: 999999 kB\nPss: " + std::to_string(pss_mb << 10) +
              " kB\nAnonymous: " + std::to_string(anonymous_mb << 10) + " kB");
  }

  std::uint64_t service_megabytes(Options options) {
    const auto model = make_model(std::move(options));
    OpenRun(*model, 1).finish();
    sandbox.pool.trim();
    watch_for(1);
    return model->stats().service_bytes / mb;
  }
};

TEST_F(Service, WithoutACgroupItsProcessesCountAndSharedPagesOnlyOnce) {
  add_process(getpid(), 1, getpgrp(), 70, 100);
  add_process(getpid() + 1, 1, getpgrp(), 200, 150);  // It does not use memplan.
  add_process(getpid() + 2, getpid(), 2, 30, 10);
  add_process(getpid() + 3, 1, 2, 500, 500);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G"}), 300);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G", .service = "a"}),
            100);
}

TEST_F(Service, ACgroupsOwnFigureCountsUnlessItIsNotTheContainerMeant) {
  add_process(getpid(), 1, getpgrp(), 120, 100);
  write("proc/" + std::to_string(getpid()) + "/statm",
        "0 " + std::to_string(100 * mb / getpagesize()) + " 0");
  write("group/memory.current", std::to_string(500 * mb));
  system.mock_container = {
      .memory_bytes = FakeSystem::room, .memory_cgroup = root / "group", .root = root};
  EXPECT_EQ(service_megabytes({.memory_limit = "80%"}), 500);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G"}), 120);
}

TEST_F(Service, AShareOfTheWholeMachineIsSaidOnce) {
  testing::internal::CaptureStderr();
  make_model({.memory_limit = "80%", .container_memory = "1G"});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  for (const bool is_first : {true, false}) {
    testing::internal::CaptureStderr();
    make_model({.memory_limit = "80%"});
    EXPECT_EQ(testing::internal::GetCapturedStderr().find("container_memory") != std::string::npos,
              is_first);
  }
}

TEST_F(Service, ItsFolderIsPrivateAndGoesWithTheLastProcess) {
  const auto model = make_model({.log_level = "off", .memory_limit = "80%"});
  const std::filesystem::path folder = *sandbox.runtime.gate.service_folder();
  EXPECT_EQ(folder.parent_path(), root / "shared");
  EXPECT_EQ(std::filesystem::status(folder).permissions(), std::filesystem::perms::owner_all);
  EXPECT_THAT([] { make_model({.memory_limit = "80%", .service = "other"}); },
              ThrowsMessage<Error>(HasSubstr("the same service")));
  sandbox.runtime.gate.leave_service();
  EXPECT_TRUE(std::filesystem::is_empty(root / "shared"));
}

TEST_F(Service, AFolderThatOthersCanEnterIsNotUsed) {
  const std::filesystem::path taken = detail::ServiceFolder("a", system.places).path();
  std::filesystem::create_directory(taken);
  std::filesystem::permissions(taken, std::filesystem::perms::all);
  EXPECT_THAT([&] { detail::ServiceFolder("a", system.places); },
              ThrowsMessage<Error>(HasSubstr("Set TMPDIR to a writable folder")));
}

TEST_F(Service, WhatAKilledServiceLeftIsRemovedByTheNext) {
  const std::filesystem::path left = detail::ServiceFolder("killed", system.places).path();
  std::filesystem::create_directory(left);
  std::filesystem::permissions(left, std::filesystem::perms::owner_all);
  std::ofstream(left / "workers") << "x";
  const detail::ServiceFolder next("next", system.places);
  EXPECT_FALSE(std::filesystem::exists(left));
}

TEST_F(Service, ADamagedRecordCountsAsItsLastWholeOne) {
  detail::ServiceFolder file("a", system.places);
  detail::WorkerTable own(file, *file.join());
  detail::WorkerTable other(file, 1);
  const detail::Seconds now(5);
  other.publish({.pool_bytes = 7, .queue = {.promised_bytes = 3}}, now);
  EXPECT_EQ(own.read(now).queue.promised_bytes, 3);
  for (const std::size_t length : {4096, 0}) {
    std::ofstream(file.path() / "workers") << std::string(length, '\x7f');
    EXPECT_EQ(own.read(now).pool_bytes, 7);
  }
  const auto once_stopped = own.read(now + detail::Seconds(3));
  EXPECT_EQ(once_stopped.pool_bytes, 7);
  EXPECT_EQ(once_stopped.queue.promised_bytes, 0);
}

}  // namespace
}  // namespace memplan::test
