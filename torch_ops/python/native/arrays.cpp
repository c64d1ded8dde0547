// Puts NumPy's large arrays under the limit, through its allocation handler (NEP 49). NumPy's
// binary interface is stable, so this needs none of its headers.

#include <array>
#include <atomic>
#include <cstring>

#include "binding.h"

namespace memplan::python {
namespace {

// A smaller array stays with malloc, whose memory is measured and not stopped.
constexpr std::size_t min_large_bytes = 1 << 20;

// Places in NumPy's table of functions, and the first version that has the last three.
enum Entry : std::uint16_t {
  feature_version = 211,
  set_handler = 304,
  get_handler,
  default_handler
};
constexpr unsigned version_with_handlers = 15;

/// It lies just before an array. NumPy does not always know the size of what it frees.
struct Header {
  std::size_t size;
  std::size_t is_large;
};
constexpr std::size_t large_offset = 64;

Header& header_of(void* array) {
  return static_cast<Header*>(array)[-1];
}

void* allocate(std::size_t size, bool is_zeroed) {
  if (size > PTRDIFF_MAX) return nullptr;
  const bool is_large = size >= min_large_bytes && detail::has_memory_limit();
  const std::size_t offset = is_large ? large_offset : sizeof(Header);
  void* const block = is_large    ? detail::allocate_array(offset + size, is_zeroed)
                      : is_zeroed ? std::calloc(offset + size, 1)
                                  : std::malloc(offset + size);
  if (block == nullptr) return nullptr;
  void* const array = static_cast<char*>(block) + offset;
  header_of(array) = {size, is_large};
  return array;
}

void free_array(void* /*context*/, void* array, std::size_t /*size*/) {
  if (array == nullptr) return;
  header_of(array).is_large != 0 ? detail::free_array(static_cast<char*>(array) - large_offset)
                                 : std::free(&header_of(array));
}

// NumPy's readers grow an array in small steps, so a large one takes a quarter more than it is
// asked.
void* resize(void* /*context*/, void* array, std::size_t size) {
  const std::size_t before = array != nullptr ? header_of(array).size : 0;
  if (array != nullptr && size <= before && size >= before / 2) return array;
  void* const moved = allocate(size > before ? std::max(size, before + before / 4) : size, false);
  if (moved == nullptr || array == nullptr) return moved;
  std::memcpy(moved, array, std::min(size, before));
  free_array(nullptr, array, 0);
  return moved;
}

// As PyDataMem_Handler.
struct Handler {
  std::array<char, 127> name{"memplan"};
  std::uint8_t version = 1;
  void* context = nullptr;
  void* (*malloc)(void*, std::size_t) = [](void*, std::size_t size) {
    return allocate(size, false);
  };
  void* (*calloc)(void*, std::size_t, std::size_t) = [](void*, std::size_t count,
                                                        std::size_t each) {
    return each == 0 || count <= SIZE_MAX / each ? allocate(count * each, true) : nullptr;
  };
  decltype(&resize) realloc = resize;
  decltype(&free_array) free = free_array;
};

// Null until the program has imported a NumPy that has handlers.
void** numpy_table() {
  static constinit std::atomic<void**> found{nullptr};
  for (const char* name : {"numpy._core._multiarray_umath", "numpy.core._multiarray_umath"}) {
    PyObject* const core = found ? nullptr : PyDict_GetItemString(PyImport_GetModuleDict(), name);
    if (core == nullptr || !py::hasattr(core, "_ARRAY_API")) continue;
    void** const table = py::capsule(py::handle(core).attr("_ARRAY_API")).get_pointer<void*>();
    if (reinterpret_cast<unsigned (*)()>(table[feature_version])() >= version_with_handlers)
      found = table;
  }
  return found;
}

}  // namespace

// A handler of the program's own stays. Each array holds the one that made it.
void limit_arrays() {
  void** const table = detail::has_memory_limit() ? numpy_table() : nullptr;
  if (table == nullptr) return;
  const auto present =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject* (*)()>(table[get_handler])());
  if (present.ptr() != *static_cast<PyObject**>(table[default_handler])) return;
  static constinit Handler handler;
  const py::capsule own(&handler, "mem_handler");
  Py_XDECREF(reinterpret_cast<PyObject* (*)(PyObject*)>(table[set_handler])(own.ptr()));
}

}  // namespace memplan::python
