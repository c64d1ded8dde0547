// Requests for Python. memplan/_request.py builds memory.request() from these parts.

#include <pybind11/stl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <list>
#include <mutex>

#include "binding.h"
#include "memplan/hooks.h"
#include "memplan/model_memory.h"
#include "memplan/request.h"

namespace memplan::python {
namespace {

using detail::RequestHandle;

// The context variable that holds a request. It is set when the package is imported.
PyObject* request_variable = nullptr;
// Until a request has been put into it, no thread has to look. Relaxed: it publishes no data.
constinit std::atomic<bool> variable_was_set{false};

// What this thread's context held when it last looked. Python counts each change of context.
struct Seen {
  std::uint64_t thread = 0;
  std::uint64_t context_version = 0;
  std::weak_ptr<detail::RequestState> request;
};
thread_local Seen seen;

py::object value_of_variable() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(request_variable, Py_None, &value) != 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(value);
}

void remember(const PyThreadState& thread, py::handle value) {
  seen = {thread.id, thread.context_ver,
          value.is_none() ? nullptr : value.cast<const RequestHandle&>().state()};
}

py::object swap_request(const py::object& handle) {
  py::object before = value_of_variable();
  PyObject* const token = PyContextVar_Set(request_variable, handle.ptr());
  if (token == nullptr) throw py::error_already_set();
  Py_DECREF(token);
  variable_was_set.store(true, std::memory_order_relaxed);
  remember(*PyThreadState_Get(), handle);
  return before;
}

/// Wakes an event loop from any thread, without the GIL, and tells it which requests have answers.
class Doorbell {
 public:
  Doorbell() : file_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (file_ >= 0) return;
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell() { close(file_); }

  int file() const { return file_; }

  /// It makes room for the number now, since ringing cannot fail.
  static std::function<void()> ringer(const std::shared_ptr<Doorbell>& self, std::uint64_t number) {
    return [self, entry = std::make_shared<std::list<std::uint64_t>>(1, number)] {
      const std::lock_guard guard(self->mutex_);
      if (self->answered_.empty()) eventfd_write(self->file_, 1);
      self->answered_.splice(self->answered_.end(), *entry);
    };
  }

  std::list<std::uint64_t> take_answered() {
    const std::lock_guard guard(mutex_);
    if (eventfd_t count = 0; !answered_.empty()) eventfd_read(file_, &count);
    return std::exchange(answered_, {});
  }

 private:
  const int file_;
  std::mutex mutex_;
  std::list<std::uint64_t> answered_;
};

/// Carries a request to the tasks that TorchScript forks.
struct ForkBinding {
  std::shared_ptr<void> binding;
};

std::optional<RequestHandle> if_any(RequestHandle handle) {
  return handle ? std::optional(std::move(handle)) : std::nullopt;
}

}  // namespace

// An operator has let go of the GIL by the time it allocates. The GIL is taken only for the first
// large tensor after the thread has changed its context.
std::shared_ptr<detail::RequestState> request_of_context() {
  if (!variable_was_set.load(std::memory_order_relaxed)) return nullptr;
  const PyThreadState* const thread = state_of_this_thread();
  if (thread == nullptr || thread->context == nullptr) return nullptr;
  if (seen.thread != thread->id || seen.context_version != thread->context_ver) {
    const WithGil gil;
    remember(*thread, value_of_variable());
  }
  return seen.request.lock();
}

void bind_requests(py::module_& module) {
  request_variable = PyContextVar_New("memplan.request", nullptr);
  if (request_variable == nullptr) throw py::error_already_set();

  py::class_<Doorbell, std::shared_ptr<Doorbell>>(module, "Doorbell", py::module_local())
      .def(py::init<>())
      .def("fileno", &Doorbell::file)
      .def("take_answered", &Doorbell::take_answered);
  py::class_<ForkBinding>(module, "ForkBinding", py::module_local())
      .def("undo", [](ForkBinding& self) { self.binding.reset(); });
  py::class_<RequestHandle>(module, "Request", py::module_local())
      .def("enter", &RequestHandle::enter)
      .def("enter_later",
           [](const RequestHandle& self, const std::shared_ptr<Doorbell>& bell,
              std::uint64_t number) { return self.enter_later(Doorbell::ringer(bell, number)); })
      .def("finish_entering", &RequestHandle::finish_entering)
      .def("try_join", &RequestHandle::try_join)
      .def("release", &RequestHandle::release)
      .def("bind_forks", [](const RequestHandle& self) { return ForkBinding{self.bind(false)}; });

  module.def("make_request", [](ModelMemory& memory, const std::string& name,
                                std::vector<std::uint64_t> values,
                                std::vector<std::uint64_t> ordered, std::uint64_t volume,
                                std::uint64_t tag, bool are_given, bool tell_all) {
    return if_any({memory,
                   name,
                   {std::move(values), std::move(ordered), {}, volume, tag, are_given, tell_all}});
  });
  module.def("current_request", [] { return if_any(RequestHandle::current()); });
  module.def("swap_request", swap_request);
  module.def("has_limit", detail::has_memory_limit);
  module.def("bytes_outside_requests", detail::bytes_outside_requests);
  module.def("can_serve", can_serve, py::call_guard<WithoutGil>());
  module.def("refusal_in", [](const std::string& text) -> py::object {
    const std::optional<MemoryLimitError> error = detail::refusal_in(text);
    if (!error) return py::none();
    return py::make_tuple(py::bytes(error->what()), to_string(error->reason), error->needed_bytes,
                          error->available_bytes);
  });
}

}  // namespace memplan::python
