#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "memplan/export.h"
#include "memplan/request_sizes.h"

namespace memplan {

class ModelMemory;

namespace detail {

class RequestState;

/// A request as the bindings use it, step by step. Copies stand for the same one.
class MEMPLAN_API RequestHandle {
 public:
  RequestHandle() = default;
  explicit RequestHandle(std::shared_ptr<RequestState> state) : state_(std::move(state)) {}
  /// One that has yet to enter. Empty without a memory limit.
  RequestHandle(ModelMemory& memory, const std::string& name, RequestSizes sizes);
  /// The open request that the calling thread works for. Empty if there is none.
  static RequestHandle current();

  explicit operator bool() const { return state_ != nullptr; }
  const std::shared_ptr<RequestState>& state() const { return state_; }
  bool is_open() const;

  // As in RequestState.
  void enter() const;
  std::optional<double> try_enter(std::function<void()> on_answer) const;
  bool try_join() const;
  void release(bool completed) const noexcept;

  /// While the result lives, the calling thread works for the request, and so do the tasks that it
  /// forks. Without `is_for_this_thread`, its host language says which request its tensors are for.
  std::shared_ptr<void> bind(bool is_for_this_thread) const;

 private:
  std::shared_ptr<RequestState> state_;
};

}  // namespace detail

/// All the work for one caller, admitted once under memory_limit. Until it closes, the runs and
/// large tensors of its thread, and of the tasks that thread forks, draw on its reservation.
/// Without a memory limit it does nothing.
class [[nodiscard]] MEMPLAN_API Request {
 public:
  /// A request that does nothing.
  Request() = default;
  /// Takes over one user of an open request.
  explicit Request(detail::RequestHandle joined);
  Request(Request&& other) noexcept = default;
  Request& operator=(Request&& other) noexcept;
  /// Closes it, or discards it if an exception is leaving it.
  ~Request();

  /// Has the calling thread work for this request too. It lasts until both have closed.
  Request join() const;
  /// Has its thread stop working for it, so that it can be moved to another, which then calls
  /// join().
  void detach() noexcept { binding_.reset(); }

  void close() noexcept;
  /// Closes a request that failed, so that part of one does not pass for the whole.
  void discard() noexcept;

 private:
  void end(bool completed) noexcept;

  detail::RequestHandle handle_;
  std::shared_ptr<void> binding_;
  int exceptions_at_open_ = 0;
};

}  // namespace memplan
