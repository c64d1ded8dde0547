#include "memplan/request.h"

#include <c10/util/ThreadLocalDebugInfo.h>

#include <thread>

#include "base/host_pause.h"
#include "run/current_request.h"
#include "run/runtime.h"

namespace memplan {
namespace {

using detail::RequestState;
using DebugInfo = c10::ThreadLocalDebugInfo;

// LibTorch copies a thread's debug information to the tasks that it forks.
struct CarriedRequest : c10::DebugInfoBase {
  std::weak_ptr<RequestState> request;
  std::thread::id only_for_forks_of;
  std::atomic<bool> is_bound{true};  // Relaxed: it publishes no data.
};

// Older versions number the kinds, and newer ones know each by the address of its name.
template <class Kind = c10::DebugInfoKind>
Kind own_kind() {
  static constexpr std::string_view name = "memplan";
  if constexpr (std::is_enum_v<Kind>) {
    return static_cast<Kind>('m');
  } else {
    return Kind(&name);
  }
}

std::shared_ptr<RequestState> find_request() {
  const detail::HostHooks* const host = detail::host_hooks();
  if (auto request = host != nullptr ? host->find_request() : nullptr;
      request && request->is_held()) {
    return request;
  }
  const auto* const carried = static_cast<CarriedRequest*>(DebugInfo::get(own_kind()));
  return carried != nullptr && carried->is_bound.load(std::memory_order_relaxed) &&
                 carried->only_for_forks_of != std::this_thread::get_id()
             ? carried->request.lock()
             : nullptr;
}

// The profiler must find its own entry on top when it stops. So none goes above that one, and one
// that is no longer on top stays where it is, unbound.
std::shared_ptr<void> carry(const std::shared_ptr<RequestState>& request, bool is_for_this_thread) {
  const bool is_profiled = DebugInfo::get(c10::DebugInfoKind::PROFILER_STATE) != nullptr;
  if (is_profiled && !is_for_this_thread) return nullptr;
  auto carried = std::make_shared<CarriedRequest>();
  carried->request = request;
  if (!is_for_this_thread) carried->only_for_forks_of = std::this_thread::get_id();
  std::shared_ptr<DebugInfo> before = DebugInfo::current();
  DebugInfo::_push(own_kind(), carried);
  const auto unbind = [carried, before = std::move(before), own = DebugInfo::current()](void*) {
    carried->is_bound.store(false, std::memory_order_relaxed);
    if (DebugInfo::current() == own) DebugInfo::_forceCurrentDebugInfo(before);
  };
  return {carried.get(), unbind};
}

// A run's own thread finds its request through the run.
constexpr detail::RequestCarrier libtorch_carrier = {
    find_request,
    [](const std::shared_ptr<RequestState>& request) { return carry(request, false); }};
[[maybe_unused]] const bool has_carrier = (detail::set_request_carrier(&libtorch_carrier), true);

}  // namespace

namespace detail {

RequestHandle RequestHandle::current() {
  RequestHandle found(current_request());
  return found.is_open() ? found : RequestHandle();
}

bool RequestHandle::is_open() const {
  return state_ && state_->is_held();
}

void RequestHandle::enter() const {
  state_->enter();
}

std::optional<double> RequestHandle::try_enter(std::function<void()> on_answer) const {
  const std::optional<Seconds> longest = state_->try_enter(std::move(on_answer));
  return longest ? std::optional(longest->count()) : std::nullopt;
}

bool RequestHandle::try_join() const {
  return state_ && state_->try_join();
}

void RequestHandle::release(bool completed) const noexcept {
  state_->release(completed);
}

std::shared_ptr<void> RequestHandle::bind(bool is_for_this_thread) const {
  struct Binding {
    Binding(std::shared_ptr<RequestState> its_request, bool is_for_this_thread)
        : request(std::move(its_request)),
          thread(*request),
          carried(carry(request, is_for_this_thread)) {}

    const std::shared_ptr<RequestState> request;
    WorkingThread thread;
    const std::shared_ptr<void> carried;
  };
  return std::make_shared<Binding>(state_, is_for_this_thread);
}

bool has_memory_limit() noexcept {
  return process_runtime().gate.has_limit();
}

std::optional<MemoryLimitError> latest_refusal() {
  return latest_refusal_of_thread();
}

std::optional<MemoryLimitError> refusal_in(std::string_view text) {
  return refusal_behind(text);
}

}  // namespace detail

Request::Request(detail::RequestHandle joined)
    : handle_(std::move(joined)), exceptions_at_open_(std::uncaught_exceptions()) {
  try {
    binding_ = handle_.bind(true);
  } catch (const std::bad_alloc&) {
    end(false);
    throw;
  }
}

Request& Request::operator=(Request&& other) noexcept {
  if (this != &other) {
    close();
    handle_ = std::move(other.handle_);
    binding_ = std::move(other.binding_);
    exceptions_at_open_ = other.exceptions_at_open_;
  }
  return *this;
}

Request::~Request() {
  end(std::uncaught_exceptions() <= exceptions_at_open_);
}

Request Request::join() const {
  return handle_.try_join() ? Request(handle_) : Request();
}

void Request::close() noexcept {
  end(true);
}

void Request::discard() noexcept {
  end(false);
}

void Request::end(bool completed) noexcept {
  binding_.reset();
  if (const detail::RequestHandle handle = std::exchange(handle_, {})) handle.release(completed);
}

bool can_serve() {
  return detail::process_runtime().gate.can_serve();
}

void throw_if_refusal(const std::exception& error) {
  if (const auto refusal = detail::refusal_behind(error.what())) throw MemoryLimitError(*refusal);
}

}  // namespace memplan
