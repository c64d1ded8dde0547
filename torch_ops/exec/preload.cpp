// What `memplan exec` preloads. It links no LibTorch, so it is harmless in any program. It stands
// in for c10::GetCPUAllocator, which every LibTorch calls before it has a model to run, and at the
// first call loads the rest of memplan if that LibTorch is the one it was built for.

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "exec_report.h"
#include "memplan/torch_compat.h"

namespace {

using namespace memplan::detail;
using GetAllocator = void* (*)();

constexpr const char* get_allocator_symbol = "_ZN3c1015GetCPUAllocatorEv";
constexpr const char* detect_runs_symbol = "_ZN7memplan6detail11detect_runsEv";

std::filesystem::path file_of(void* symbol) {
  Dl_info info{};
  return dladdr(symbol, &info) != 0 ? info.dli_fname : "";
}

std::filesystem::path own_file() {
  return file_of(reinterpret_cast<void*>(&file_of));
}

// Python loads LibTorch privately, where RTLD_NEXT cannot see it, and some builds rename the file.
// So ask each loaded library, which also searches the libraries that it needs.
GetAllocator find_original() {
  std::vector<std::string> files;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &files);
  for (const std::string& file : files) {
    void* const library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    void* const found = dlsym(library, get_allocator_symbol);
    dlclose(library);
    if (found != nullptr && file_of(found).filename() != own_file().filename()) {
      return reinterpret_cast<GetAllocator>(found);
    }
  }
  return nullptr;
}

bool is_expected_libtorch([[maybe_unused]] const std::filesystem::path& c10) {
#if MEMPLAN_HAS_VERSION_SYMBOL
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void* const version = library != nullptr ? dlsym(library, "aoti_torch_abi_version") : nullptr;
  return version != nullptr &&
         reinterpret_cast<std::uint64_t (*)()>(version)() >> 40 ==
             (TORCH_VERSION_MAJOR << 16 | TORCH_VERSION_MINOR << 8 | TORCH_VERSION_PATCH);
#else
  std::error_code ignored;
  return std::filesystem::equivalent(c10, MEMPLAN_C10_FILE, ignored);
#endif
}

void attach(GetAllocator original) {
  const auto c10 = file_of(reinterpret_cast<void*>(original));
  if (!is_expected_libtorch(c10)) {
    return report_to_exec(exec_refused, "memplan was built for LibTorch " TORCH_VERSION
                                        ", and the program has another: " +
                                            c10.string());
  }
  const auto path = own_file().replace_filename(MEMPLAN_DETECT_FILE);
  void* const library = dlopen(path.c_str(), RTLD_NOW);
  void* const start = library != nullptr ? dlsym(library, detect_runs_symbol) : nullptr;
  if (start == nullptr) {
    return report_to_exec(exec_refused, std::string("memplan did not load: ") + dlerror());
  }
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
