#include "memplan/run.h"

#include <exception>
#include <utility>

#include "memplan/hooks.h"
#include "run/thread_runs.h"

namespace memplan {

Run::Run(std::shared_ptr<detail::RunState> state)
    : state_(std::move(state)), exceptions_at_open_(std::uncaught_exceptions()) {}

Run& Run::operator=(Run&& other) noexcept {
  if (this != &other) {
    close();
    state_ = std::move(other.state_);
    exceptions_at_open_ = other.exceptions_at_open_;
  }
  return *this;
}

Run::~Run() {
  if (state_ && std::uncaught_exceptions() > exceptions_at_open_) discard();
  close();
}

void Run::close() noexcept {
  if (const auto state = std::exchange(state_, nullptr)) detail::close_run(*state, true);
}

void Run::discard() noexcept {
  if (const auto state = std::exchange(state_, nullptr)) detail::close_run(*state, false);
}

void enter_node(std::uint32_t node) noexcept {
  if (detail::RunState* const run = detail::innermost_run) run->enter_node(node);
}

bool detail::thread_has_run() noexcept {
  return current_run() != nullptr;
}

bool detail::run_is_traced() noexcept {
  return innermost_run != nullptr && innermost_run->is_traced();
}

void detail::park_background_thread() {
  Runtime& runtime = process_runtime();
  runtime.gate.park();
  runtime.models.park();
  if (!runtime.background.park()) return;
  runtime.pool.set_unattended(true);
  runtime.pool.trim();
  runtime.gate.publish_after_trim();
}

}  // namespace memplan
