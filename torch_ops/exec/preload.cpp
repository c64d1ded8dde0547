// What `memplan exec` preloads. It links neither LibTorch nor a C++ runtime, so it is harmless in
// any program. It stands in for c10::GetCPUAllocator, which every LibTorch calls before it has a
// model to run, and at the first call loads the rest of memplan if that LibTorch is the one it was
// built for.

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "memplan/exec_report.h"
#include "memplan/torch_compat.h"

namespace {

using namespace memplan::detail;
using GetAllocator = void* (*)();
using Path = std::array<char, PATH_MAX>;

constexpr const char* get_allocator_symbol = "_ZN3c1015GetCPUAllocatorEv";
constexpr const char* detect_runs_symbol = "_ZN7memplan6detail11detect_runsEv";

const char* file_of(void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

const char* own_file() {
  return file_of(reinterpret_cast<void*>(&file_of));
}

Path beside_own_file(const char* name) {
  const char* const own = own_file();
  Path path{};
  std::snprintf(path.data(), path.size(), "%.*s%s", static_cast<int>(basename(own) - own), own,
                name);
  return path;
}

// False if fewer are loaded. It copies the name out, since dlopen() must not run inside the walk.
bool find_loaded_library(int index, Path& file) {
  struct Search {
    int left;
    Path& file;
  } search{index, file};
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
    Search& own = *static_cast<Search*>(data);
    if (own.left-- > 0) return 0;
    std::snprintf(own.file.data(), own.file.size(), "%s", info->dlpi_name);
    return 1;
  };
  return dl_iterate_phdr(visit, &search) != 0;
}

// Python loads LibTorch privately, where RTLD_NEXT cannot see it, and some builds rename the file.
// So ask each loaded library, which also searches the libraries that it needs.
GetAllocator find_original() {
  Path file{};
  for (int index = 0; find_loaded_library(index, file); ++index) {
    void* const library = dlopen(file.data(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* const found = dlsym(library, get_allocator_symbol);
    dlclose(library);
    if (found != nullptr && std::strcmp(basename(file_of(found)), basename(own_file())) != 0) {
      return reinterpret_cast<GetAllocator>(found);
    }
  }
  return nullptr;
}

#if MEMPLAN_HAS_VERSION_SYMBOL
bool is_expected_libtorch(const char* /*c10*/) {
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void* const version = library != nullptr ? dlsym(library, "aoti_torch_abi_version") : nullptr;
  return version != nullptr &&
         reinterpret_cast<std::uint64_t (*)()>(version)() >> 40 ==
             (TORCH_VERSION_MAJOR << 16 | TORCH_VERSION_MINOR << 8 | TORCH_VERSION_PATCH);
}
#else
bool is_same_file(const char* one, const char* other) {
  struct stat first{};
  struct stat second{};
  return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// It is the one of the build, or the one that a wheel's pin has put beside the package.
bool is_expected_libtorch(const char* c10) {
  return is_same_file(c10, MEMPLAN_C10_FILE) ||
         is_same_file(c10, beside_own_file("../../torch/lib/libc10.so").data());
}
#endif

// Python imports only the first sitecustomize on its path, and memplan's imports the next. So it is
// put first anew in each process, whatever a launcher has done to the path.
[[gnu::constructor]] void lead_python_path() {
  const char* const own = std::getenv(exec_site_variable);
  const char* const path = std::getenv("PYTHONPATH");
  const bool has_others = path != nullptr && *path != '\0';
  if (own == nullptr || (has_others && std::strstr(path, own) == path)) return;
  char* both = nullptr;
  if (asprintf(&both, "%s%s%s", own, has_others ? ":" : "", has_others ? path : "") < 0) return;
  setenv("PYTHONPATH", both, 1);
  std::free(both);
}

void attach(GetAllocator original) {
  const char* const c10 = file_of(reinterpret_cast<void*>(original));
  if (!is_expected_libtorch(c10)) {
    return report_to_exec(
        exec_refused,
        "memplan was built for LibTorch " TORCH_VERSION ", and the program has another: ", c10);
  }
  void* const library = dlopen(beside_own_file(MEMPLAN_DETECT_FILE).data(), RTLD_NOW);
  void* const start = library != nullptr ? dlsym(library, detect_runs_symbol) : nullptr;
  if (start == nullptr) return report_to_exec(exec_refused, "memplan did not load: ", dlerror());
  reinterpret_cast<bool (*)()>(start)();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* _ZN3c1015GetCPUAllocatorEv() {
  static constinit std::atomic<GetAllocator> original{nullptr};  // Relaxed: it points to code.
  GetAllocator get = original.load(std::memory_order_relaxed);
  if (get == nullptr) [[unlikely]] {
    get = find_original();
    if (original.exchange(get, std::memory_order_relaxed) == nullptr) attach(get);
  }
  return get();
}
