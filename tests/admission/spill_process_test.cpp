// Spilling on the real system, in processes of their own.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "admission/limit_fixture.h"

namespace memplan::test {
namespace {

/// Every word has a value of its own.
class Tensor {
 public:
  Tensor(std::uint64_t size, std::uint64_t first)
      : words_(static_cast<std::uint64_t*>(Router::allocate(size).get()), size / 8) {
    fill(first);
  }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() { Router::free(words_.data()); }

  void fill(std::uint64_t first) { std::iota(words_.begin(), words_.end(), first); }
  bool holds(std::uint64_t first) const {
    return std::ranges::all_of(words_, [&](std::uint64_t word) { return word == first++; });
  }
  std::uint64_t cached_bytes() const {
    auto* const page = reinterpret_cast<std::byte*>(words_.data()) - 64;
    return words_.size_bytes() - detail::linux_system().unwritten_bytes(page, words_.size_bytes());
  }

 private:
  std::span<std::uint64_t> words_;
};

pid_t start(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

int end_of(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

// From now on, in this thread and those that it starts.
void fail_system_call(unsigned number, unsigned cause) {
  std::array<sock_filter, 4> steps = {{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
                                       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{steps.size(), steps.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) != 0)
    std::abort();
}

class SpillingProcess : public testing::Test {
 protected:
  SpillingProcess() { std::filesystem::create_directories(folder); }
  ~SpillingProcess() override { std::filesystem::remove_all(folder); }

  std::shared_ptr<detail::ModelState> model(const char* spill = "1G") const {
    return make_model({.log_level = "off",
                       .memory_limit = detail::linux_system().anonymous_bytes() + 40 * mb,
                       .service = folder,
                       .spill = spill,
                       .spill_folder = folder});
  }

  const std::filesystem::path folder = detail::choose_spill_folder("", detail::linux_system()) /
                                       ("memplan-test-" + std::to_string(getpid()));
};

TEST_F(SpillingProcess, PagesLeaveMemoryAndComeBackTheSame) {
  EXPECT_EQ(end_of(start([&] {
              const auto memory = model();
              const Tensor first(96 * mb, 1);
              const Tensor second(96 * mb, 2);
              return first.cached_bytes() < 48 * mb && first.holds(1) && second.holds(2);
            })),
            0);
}

TEST_F(SpillingProcess, AfterForkNeitherSeesTheOthersWritesOrFrees) {
  for (const bool disk_is_full : {false, true}) {
    EXPECT_EQ(end_of(start([&] {
                const auto memory = model();
                std::optional<Tensor> written(std::in_place, 48 * mb, 1);
                std::optional<Tensor> freed(std::in_place, 48 * mb, 2);
                if (disk_is_full) fail_system_call(SYS_fallocate, ENOSPC);
                std::array<int, 2> parent_is_done{};
                if (pipe(parent_is_done.data()) != 0) return false;
                const pid_t child = start([&] {
                  char byte = 0;
                  const bool is_intact = read(parent_is_done[0], &byte, 1) == 1 &&
                                         written->holds(1) && freed->holds(2);
                  written->fill(4);
                  written.reset();
                  return is_intact;
                });
                written->fill(3);
                freed.reset();
                return write(parent_is_done[1], "", 1) == 1 && end_of(child) == 0 &&
                       written->holds(3);
              })),
              0)
        << disk_is_full;
  }
}

TEST_F(SpillingProcess, AKillLeavesNoFileAndItsShareOfTheSpillReturns) {
  EXPECT_EQ(end_of(start([&] {
              const auto memory = model("100M");
              std::array<int, 2> has_spilled{};
              if (pipe(has_spilled.data()) != 0) return false;
              const pid_t victim = start([&] {
                Tensor tensor(64 * mb, 1);
                for (std::uint64_t round = write(has_spilled[1], "", 1);; ++round)
                  tensor.fill(round);
                return true;
              });
              char byte = 0;
              bool is_right = read(has_spilled[0], &byte, 1) == 1;
              is_right &= std::filesystem::is_empty(folder);
              try {
                const Tensor second(64 * mb, 2);
                is_right = false;
              } catch (const MemoryLimitError&) {  // NOLINT(bugprone-empty-catch): as it should.
              }
              kill(victim, SIGKILL);
              end_of(victim);
              return is_right && Tensor(64 * mb, 3).holds(3) && std::filesystem::is_empty(folder);
            })),
            0);
}

TEST_F(SpillingProcess, WhicheverSystemCallFailsNoByteIsWrongAndTheNextRequestIsServed) {
  for (const unsigned call : {SYS_openat, SYS_fallocate, SYS_ioctl, SYS_msync, SYS_mincore,
                              SYS_madvise, SYS_mmap, SYS_munmap}) {
    EXPECT_EQ(end_of(start([&] {
                const auto memory = model();
                OpenRun(*memory, 4).finish();
                const Tensor before(48 * mb, 1);
                fail_system_call(call, call == SYS_msync ? EIO : ENOSPC);
                try {
                  const Tensor during(48 * mb, 2);
                  if (!during.holds(2) || !Tensor(48 * mb, 3).holds(3)) return false;
                } catch (const MemoryLimitError&) {  // NOLINT(bugprone-empty-catch): it may be.
                }
                OpenRun(*memory, 2).finish();
                return before.holds(1);
              })),
              0)
        << call;
  }
}

TEST_F(SpillingProcess, ALimitOnTheSizeOfFilesIsARefusalAndNoSignal) {
  EXPECT_EQ(end_of(start([&] {
              const auto memory = model();
              const rlimit most{8 * mb, 8 * mb};
              setrlimit(RLIMIT_FSIZE, &most);
              return refusal_of([] { const Tensor large(64 * mb, 1); }).reason == Reason::busy;
            })),
            0);
}

}  // namespace
}  // namespace memplan::test
