#pragma once

#include <gmock/gmock.h>

#include <future>

#include "memplan/memory_limit_error.h"
#include "support/shapes.h"

namespace memplan::test {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

using Reason = MemoryLimitError::Reason;

constexpr std::int64_t mb = 1 << 20;

// It holds 1.25 times its size early on, and little from then on.
inline Program early_peak(std::int64_t megabytes) {
  return pipeline({megabytes * mb, megabytes * mb / 4, 64 << 10, 64 << 10, 64 << 10, 64});
}

// A run on the calling thread, which the test takes through its program step by step.
class OpenRun {
 public:
  OpenRun(detail::ModelState& model, std::int64_t megabytes)
      : OpenRun(model, megabytes, early_peak(megabytes)) {}
  OpenRun(detail::ModelState& model, std::int64_t length, Program program)
      : shape_(tensor_of({length})),
        program_(std::move(program)),
        run_(model.open(detail::RunShape(shape_, 1))) {
    if (!run_->refusal()) return;
    detail::close_run(*run_, false);
    std::rethrow_exception(run_->refusal());
  }
  ~OpenRun() {
    detail::close_run(*run_, done_ == program_.size());
    for (const auto& [id, block] : live_) EXPECT_TRUE(block.check_and_free());
  }

  void pass_the_peak() { go_to(5); }
  void finish() { go_to(program_.size()); }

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

 private:
  const InputShape shape_;
  const Program program_;
  const std::shared_ptr<detail::RunState> run_;
  std::map<int, Block> live_;
  std::size_t done_ = 0;
};

/// The error that a call throws. It fails the test if there is none.
inline MemoryLimitError refusal_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const MemoryLimitError& error) {
    return error;
  }
  ADD_FAILURE() << "it was served";
  return MemoryLimitError("");
}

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
      OpenRun(*model, megabytes).finish();
      model->store().wait();
    }
    return model;
  }

  static std::future<void> start(detail::ModelState& model, std::int64_t megabytes) {
    return std::async(std::launch::async,
                      [&model, megabytes] { OpenRun(model, megabytes).finish(); });
  }

  static std::future<void> start_waiting(detail::ModelState& model, std::int64_t megabytes) {
    return start_waiting(model, [&model, megabytes] { OpenRun(model, megabytes).finish(); });
  }

  /// Returns once `work` is waiting. It fails the test if `work` ends instead.
  static std::future<void> start_waiting(detail::ModelState& model, std::function<void()> work) {
    const std::uint64_t waits = model.stats().waits;
    std::future<void> done = std::async(std::launch::async, std::move(work));
    while (model.stats().waits == waits) {
      if (done.wait_for(std::chrono::microseconds(100)) != std::future_status::ready) continue;
      EXPECT_GT(model.stats().waits, waits) << "it did not wait";
      break;
    }
    return done;
  }

  /// Lets time pass, and does what the gate's thread would.
  void watch_for(double seconds) {
    for (int steps = 0; steps * 0.25 < seconds; ++steps) {
      system.pass(0.25);
      sandbox.runtime.gate.watch();
    }
  }

  std::uint64_t most_held() {
    return system.outside_bytes + sandbox.pool.usage().peak_resident_bytes;
  }

  Sandbox sandbox;
  FakeSystem& system = sandbox.system;
};

}  // namespace memplan::test
