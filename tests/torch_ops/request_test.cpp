#include <ATen/ops/empty.h>
#include <gtest/gtest.h>
#include <torch/script.h>

#include <future>

#include "memplan/model_memory.h"
#include "support/modules.h"

namespace memplan::test {
namespace {

// The tensors are never written, so the room costs nothing.
class Requests : public testing::Test {
 protected:
  static constexpr std::int64_t most_of_the_room = std::int64_t{5} << 30;

  static bool is_served_on_a_thread(const std::function<void()>& work) {
    try {
      std::async(std::launch::async, work).get();
      return true;
    } catch (const MemoryLimitError& error) {
      EXPECT_EQ(error.reason, MemoryLimitError::Reason::busy);
      return false;
    }
  }
  static void make_large() { at::empty({most_of_the_room}, at::kByte); }

  ModelMemory memory{{.memory_limit = "8G", .max_wait_seconds = 0, .kernel_cache = 1024}};
  // A task that returned its tensor would let go of it only some time after the wait.
  torch::jit::Module module = script(R"(
def make(self, size: int):
    return torch.empty([size], dtype=0).numel()
def forward(self, size: int):
    return torch.wait(fork(self.make, size))
)",
                                     std::make_shared<WithFork>());
};

TEST_F(Requests, OneFollowsItsForksAndTheThreadsThatJoinIt) {
  {
    const Request first = memory.request({most_of_the_room});
    make_large();
  }
  Request request = memory.request({most_of_the_room});
  EXPECT_FALSE(is_served_on_a_thread(make_large));
  EXPECT_EQ(module.forward({most_of_the_room}).toInt(), most_of_the_room);
  request.detach();
  EXPECT_TRUE(is_served_on_a_thread([&] {
    const Request joined = request.join();
    make_large();
    request.close();
  }));
  EXPECT_TRUE(is_served_on_a_thread(make_large));
}

TEST_F(Requests, ARefusalThatTheInterpreterRewrappedGetsItsTypeBack) {
  const auto call = [&] {
    try {
      const auto run = memory.run();
      module.run_method("make", 2 * most_of_the_room);
    } catch (const std::exception& error) {
      throw_if_refusal(error);
      ADD_FAILURE() << error.what();
    }
  };
  EXPECT_THROW(call(), MemoryLimitError);
  EXPECT_NO_THROW(throw_if_refusal(std::runtime_error("another fault")));
  EXPECT_TRUE(can_serve());
}

}  // namespace
}  // namespace memplan::test
