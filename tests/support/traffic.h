#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "support/programs.h"

namespace memplan::test {

/// Requests that hurt a pool, through the real router: they depart from their plans, keep tensors
/// for a while, and free them on other threads. Meanwhile time passes and the system fails.
class Traffic {
 public:
  /// No request holds more at once, in its arena and outside it.
  static constexpr std::uint64_t max_request_bytes = 24 << 20;
  static constexpr std::uint64_t max_kept_bytes = 8 << 20;

  /// With `spills`, the larger requests do not fit in memory.
  explicit Traffic(Sandbox& sandbox, bool spills = false) : sandbox_(sandbox), spills_(spills) {}

  /// `draw` gives the choices. Returns null, or what went wrong. Thread-safe.
  template <class Draw>
  const char* serve_one(Draw& draw) {
    const std::uint64_t shape = draw() % 4;
    Program program = program_of(shape);
    if (draw() % 3 == 0) std::erase_if(program, frees(static_cast<int>(1 + draw() % layers)));
    if (draw() % 4 == 0) depart(program, draw);
    std::vector<Block> kept;
    detail::ModelState& model = *models_.at(draw() % 4 == 0 ? 1 : 0);
    if (!serve(model, program, kept, shape_of(1000 << shape), spills_) ||
        !keep(kept, draw() % 16 == 0)) {
      return "a tensor changed";
    }
    if (spills_ && draw() % 4 == 0) {
      sandbox_.runtime.gate.spill().cache_budget = 0;
      sandbox_.runtime.gate.spill().evict();
    }
    if (draw() % 2 == 0) model.store().wait();
    if (draw() % 16 == 0) sandbox_.idle(draw() % 8);
    if (draw() % 64 == 0) sandbox_.pool.trim();
    return sandbox_.pool.check_invariants() ? nullptr : "the pool's invariants broke";
  }

  /// Frees all, and checks that the pool then gives all back.
  const char* finish() {
    sandbox_.system.fail(FakeSystem::threads);
    for (const auto& model : models_) model->store().wait();
    std::vector<Block> rest(kept_.begin(), kept_.end());
    if (!free_all(rest)) return "a tensor changed";
    sandbox_.pool.trim();
    if (sandbox_.pool.usage().used_bytes > 0) return "bytes are still in use";
    if (sandbox_.system.file_bytes > 0 || stats().spilled_bytes > 0) return "files are left";
    return sandbox_.system.mapped_bytes() > 0 ? "pages are still mapped" : nullptr;
  }

  Stats stats() const { return models_[0]->stats(); }

 private:
  static constexpr int layers = 12;

  // Small layers around one large buffer, so that what is kept lies all over a large arena.
  static Program program_of(std::uint64_t shape) {
    Program program = chain(layers + 1, 1024 << 2 * shape);
    program.insert(program.begin() + 2 * shape, {Action::allocate, 99, (3 + 2 * shape) << 20});
    program.insert(program.end() - 1, {Action::free, 99});
    return program;
  }

  static std::function<bool(Action)> frees(int id) {
    return [id](Action action) { return action.kind == Action::free && action.id == id; };
  }

  // The oldest go first, on whichever thread comes by.
  bool keep(const std::vector<Block>& blocks, bool drops_one) {
    std::vector<Block> dropped;
    std::unique_lock lock(mutex_);
    for (const Block& block : blocks) kept_bytes_ += kept_.emplace_back(block).size;
    while (kept_bytes_ > max_kept_bytes || (std::exchange(drops_one, false) && !kept_.empty())) {
      kept_bytes_ -= dropped.emplace_back(kept_.front()).size;
      kept_.pop_front();
    }
    lock.unlock();
    return free_all(dropped);
  }

  std::shared_ptr<detail::ModelState> make_first_model() {
    if (!spills_) return make_model({.log_level = "off"});
    sandbox_.system.outside_bytes = 1 << 20;
    return make_model({.log_level = "off",
                       .memory_limit = "12M",
                       .max_wait_seconds = 0,
                       .service = std::to_string(getpid()),
                       .spill = "24M"});
  }

  Sandbox& sandbox_;
  const bool spills_;
  const std::array<std::shared_ptr<detail::ModelState>, 2> models_ = {
      make_first_model(),
      make_model({.pool_budget = 16 << 20, .log_level = "off", .max_wait_seconds = 0})};
  std::mutex mutex_;
  std::deque<Block> kept_;
  std::uint64_t kept_bytes_ = 0;
};

}  // namespace memplan::test
