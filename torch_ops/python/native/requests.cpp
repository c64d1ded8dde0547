// Requests for Python. memplan/_request.py adds coroutines, generators and the decorator.

#include <pybind11/stl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <list>
#include <mutex>
#include <string_view>
#include <thread>

#include "binding.h"
#include "memplan/hooks.h"
#include "memplan/model_memory.h"
#include "memplan/request.h"

namespace memplan::python {
namespace {

using detail::RequestHandle;
using WeakRequest = std::weak_ptr<detail::RequestState>;

// The context variable that names a request. It holds a capsule, and so keeps no request open.
PyObject* request_variable = nullptr;
constexpr const char* capsule_name = "memplan.request";

py::object value_of_variable() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(request_variable, Py_None, &value) != 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(value);
}

void set_variable(const py::object& value) {
  if (!py::reinterpret_steal<py::object>(PyContextVar_Set(request_variable, value.ptr())))
    throw py::error_already_set();
}

// It stops at our capsule, and goes only into the nodes of the tree that holds a context's values.
int search_context(PyObject* object, void* found) {
  if (PyCapsule_CheckExact(object) && PyCapsule_GetName(object) == capsule_name) {
    *static_cast<void**>(found) = PyCapsule_GetPointer(object, capsule_name);
    return 1;
  }
  const bool is_node = std::string_view(Py_TYPE(object)->tp_name).starts_with("hamt") &&
                       !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE);
  return is_node ? Py_TYPE(object)->tp_traverse(object, search_context, found) : 0;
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

/// One count on a request, or its place in line. One that is dropped has failed.
class Hold {
 public:
  Hold() = default;
  Hold(RequestHandle handle, bool has_started)
      : handle_(std::move(handle)), has_started_(has_started) {}
  Hold(Hold&& other) noexcept
      : handle_(std::exchange(other.handle_, {})), has_started_(other.has_started_) {}
  Hold& operator=(Hold&& other) noexcept {
    std::swap(handle_, other.handle_);
    has_started_ = other.has_started_;
    return *this;
  }
  ~Hold() { release(false); }

  const RequestHandle& handle() const { return handle_; }
  void enter() {
    if (handle_ && !has_started_) handle_.enter();
    has_started_ = true;
  }
  std::optional<double> try_enter(const std::shared_ptr<Doorbell>& bell, std::uint64_t number) {
    if (!handle_ || has_started_) return {};
    const std::optional<double> longest = handle_.try_enter(Doorbell::ringer(bell, number));
    has_started_ = !longest;
    return longest;
  }
  void release(bool completed) noexcept {
    if (const RequestHandle handle = std::exchange(handle_, {})) handle.release(completed);
  }

 private:
  RequestHandle handle_;
  bool has_started_ = true;
};

/// A request that scopes enter and leave. No Python code runs inside those steps, so the exception
/// of a signal's handler cannot leave one half done.
class Scopes {
 public:
  Scopes(std::shared_ptr<ModelMemory> memory, std::string name, detail::RequestSizes sizes)
      : memory_(std::move(memory)), name_(std::move(name)), sizes_(std::move(sizes)) {}

  /// Joins it, or the calling thread's, or else makes a new one that has yet to enter.
  Hold hold() {
    for (const RequestHandle& open : {RequestHandle(latest_.lock()), RequestHandle::current()}) {
      if (!open.try_join()) continue;
      latest_ = open.state();
      return Hold(open, true);
    }
    const RequestHandle made = memory_ ? RequestHandle(*memory_, name_, sizes_) : RequestHandle();
    latest_ = made.state();
    return Hold(made, false);
  }

  /// An event loop's thread works for many requests in turn, so it is bound to none.
  void push(Hold& held, bool binds_thread) {
    Scope scope{std::move(held), std::this_thread::get_id()};
    if (const RequestHandle& handle = scope.held.handle()) {
      limit_arrays();
      if (binds_thread) scope.binding = handle.bind(false);
      scope.before = value_of_variable();
      scope.own = py::capsule(new WeakRequest(handle.state()), capsule_name, [](PyObject* capsule) {
        delete static_cast<WeakRequest*>(PyCapsule_GetPointer(capsule, capsule_name));
      });
      set_variable(scope.own);
    }
    scopes_.push_back(std::move(scope));
  }

  // A generator that its reader leaves has done all that was asked of it.
  void exit(py::handle /*type*/, py::handle error, py::handle /*traceback*/) {
    if (scopes_.empty()) throw Error("the request has not been entered");
    auto own = std::find_if(scopes_.rbegin(), scopes_.rend(), [](const Scope& scope) {
      return scope.thread == std::this_thread::get_id();
    });
    std::list<Scope> left;
    left.splice(left.end(), scopes_,
                std::prev((own != scopes_.rend() ? own : scopes_.rbegin()).base()));
    Scope& scope = left.front();
    if (!scope.held.handle()) return;
    // A generator may end in another context than it began in, whose request must stay.
    if (value_of_variable().is(scope.own)) set_variable(scope.before);
    scope.binding.reset();
    scope.held.release(error.is_none() || py::isinstance(error, PyExc_GeneratorExit));
    if (!error.is_none()) py::module_::import("memplan._errors").attr("raise_if_refusal")(error);
  }

 private:
  struct Scope {
    Hold held;
    std::thread::id thread;
    std::shared_ptr<void> binding;
    py::object before;
    py::object own;
  };

  const std::shared_ptr<ModelMemory> memory_;
  const std::string name_;
  const detail::RequestSizes sizes_;
  WeakRequest latest_;
  std::list<Scope> scopes_;
};

}  // namespace

// An operator may allocate under a lock that the GIL's holder is waiting for, so this must do
// without the GIL. It can: only a context's own thread changes it, and the walk counts no
// references.
std::shared_ptr<detail::RequestState> request_of_context() {
  const PyThreadState* const thread = state_of_this_thread();
  if (thread == nullptr || thread->context == nullptr) return nullptr;
  void* found = nullptr;
  Py_TYPE(thread->context)
      ->tp_traverse(thread->context, search_context, static_cast<void*>(&found));
  return found != nullptr ? static_cast<WeakRequest*>(found)->lock() : nullptr;
}

void bind_requests(py::module_& module) {
  request_variable = PyContextVar_New("memplan.request", nullptr);
  if (request_variable == nullptr) throw py::error_already_set();

  py::class_<Doorbell, std::shared_ptr<Doorbell>>(module, "Doorbell", py::module_local())
      .def(py::init<>())
      .def("fileno", &Doorbell::file)
      .def("take_answered", &Doorbell::take_answered);
  py::class_<Hold>(module, "Hold", py::module_local())
      .def("enter", &Hold::enter)
      .def("try_enter", &Hold::try_enter)
      .def("release", &Hold::release);
  using Values = std::vector<std::uint64_t>;
  py::class_<Scopes>(module, "Scopes", py::module_local())
      .def(py::init([](std::shared_ptr<ModelMemory> memory, std::string name, Values values,
                       Values lengths, std::uint64_t volume, bool are_given) {
        return std::make_unique<Scopes>(
            std::move(memory), std::move(name),
            detail::RequestSizes{std::move(values), std::move(lengths), {}, volume, are_given});
      }))
      .def("_hold", &Scopes::hold)
      .def("_push", &Scopes::push)
      .def("__enter__",
           [](const py::object& self) {
             auto& scopes = self.cast<Scopes&>();
             Hold held = scopes.hold();
             held.enter();
             scopes.push(held, true);
             return self;
           })
      .def("__exit__", &Scopes::exit);

  module.def("has_request", [] { return static_cast<bool>(RequestHandle::current()); });
  module.def("has_limit", detail::has_memory_limit);
  module.def("can_serve", can_serve, py::call_guard<WithoutGil>());
  module.def("limit_arrays", limit_arrays);
  static constexpr auto fields_of = [](const std::optional<MemoryLimitError>& error) -> py::object {
    if (!error) return py::none();
    return py::make_tuple(py::bytes(error->what()), to_string(error->reason), error->needed_bytes,
                          error->available_bytes);
  };
  module.def("refusal_in",
             [](const std::string& text) { return fields_of(detail::refusal_in(text)); });
  module.def("latest_refusal", [] { return fields_of(detail::latest_refusal()); });
}

}  // namespace memplan::python
