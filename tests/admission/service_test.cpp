#include <fcntl.h>

#include <set>

#include "admission/limit_fixture.h"
#include "room/service_folder.h"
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
          "00-ff ---p [rollup]\nRss: 999999 kB\nPss: 999999 kB\nPss_Anon: " +
              std::to_string(pss_mb << 10) +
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
  add_process(getpid() + 1, 1, getpgrp(), 200, 250);  // It does not use memplan.
  add_process(getpid() + 2, getpid(), 2, 30, 40);
  add_process(getpid() + 3, 1, 2, 500, 500);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G"}), 300);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G", .service = "a"}),
            100);
}

TEST_F(Service, ACgroupsOwnFigureCountsUnlessItIsNotTheContainerMeant) {
  add_process(getpid(), 1, getpgrp(), 80, 100);
  write("proc/" + std::to_string(getpid()) + "/statm",
        "0 " + std::to_string(100 * mb / getpagesize()) + " 0");
  write("group/memory.current", std::to_string(500 * mb));
  system.mock_container = {
      .memory_bytes = FakeSystem::room, .memory_cgroup = root / "group", .root = root};
  EXPECT_EQ(service_megabytes({.memory_limit = "80%"}), 500);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G"}), 80);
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
  const std::filesystem::path taken = detail::ServiceFolder("", "a", system.places, 8).path();
  std::filesystem::create_directory(taken);
  std::filesystem::permissions(taken, std::filesystem::perms::all);
  EXPECT_THAT([&] { detail::ServiceFolder("", "a", system.places, 8); },
              ThrowsMessage<Error>(HasSubstr("set TMPDIR to a writable folder")));
}

TEST_F(Service, WhatAKilledServiceLeftIsRemovedByTheNext) {
  const std::filesystem::path left = detail::ServiceFolder("", "killed", system.places, 8).path();
  std::filesystem::create_directory(left);
  std::filesystem::permissions(left, std::filesystem::perms::owner_all);
  std::ofstream(left / "workers") << "x";
  const detail::Service next("next", system.places);
  EXPECT_FALSE(std::filesystem::exists(left));
}

TEST_F(Service, ADamagedRecordCountsAsItsLastWholeOne) {
  detail::Service own("a", system.places);
  own.check();
  own.publish({.lease = 7}, detail::Seconds(5));
  const std::filesystem::path file = own.folder() / "workers";
  std::string record(sizeof(detail::WorkerRecord), 0);
  std::ifstream(file).read(record.data(), std::ssize(record));
  for (const std::string& content : {record + record, std::string(4096, '\x7f'), std::string()}) {
    std::ofstream(file) << content;
    own.read();
    EXPECT_EQ(own.others().at(1).record.lease, 7);
  }
}

TEST_F(Service, OpenFilesInSharedMemoryCountWithoutACgroup) {
  add_process(getpid(), 1, getpgrp(), 100, 100);
  const int batch = memfd_create("batch", 0);
  ASSERT_EQ(posix_fallocate(batch, 0, 40 * mb), 0);
  const std::filesystem::path files = root / "proc" / std::to_string(getpid()) / "fd";
  std::filesystem::create_directory(files);
  for (const char* name : {"3", "4"})
    std::filesystem::create_symlink("/proc/self/fd/" + std::to_string(batch), files / name);
  EXPECT_EQ(service_megabytes({.memory_limit = "80%", .container_memory = "1G"}), 140);
  close(batch);
}

TEST_F(Service, OneNameInTwoContainersIsTwoServices) {
  std::set<std::string> identities;
  for (const char* group : {"one", "other"}) {
    write(std::string(group) + "/memory.current", "1");
    system.mock_container = {.memory_bytes = FakeSystem::room, .memory_cgroup = root / group};
    identities.insert(detail::Limits({.memory_limit = "80%", .service = "a"}, system)
                          .service_identity.value_or(""));
  }
  EXPECT_EQ(identities.size(), 2);
}

TEST_F(Service, ALimitThatChangesIsFollowed) {
  write("group/memory.current", std::to_string(10 * mb));
  system.mock_container = {.memory_bytes = 300 * mb, .memory_cgroup = root / "group", .root = root};
  system.outside_bytes = 0;
  const auto model = make_model({.memory_limit = "100%"});
  EXPECT_EQ(refusal_of([&] { OpenRun(*model, 400).finish(); }).reason, Reason::too_large);
  system.mock_container.memory_bytes = 600 * mb;
  watch_for(0.5);
  OpenRun(*model, 400).finish();
  EXPECT_GE(model->stats().pool_peak_bytes, 400 * mb);
}

// A record of this size cannot be reserved, as on a disk that is full.
TEST_F(Service, AFullDiskIsAnErrorAndNoReasonToMeetElsewhere) {
  system.places = {root / "shared", root};
  EXPECT_THAT([&] { detail::ServiceFolder("", "a", system.places, std::size_t{1} << 50); },
              ThrowsMessage<Error>(AllOf(HasSubstr("shared ("), testing::Not(HasSubstr("), ")))));
}

}  // namespace
}  // namespace memplan::test
