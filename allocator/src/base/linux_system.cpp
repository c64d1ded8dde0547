#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <optional>
#include <string>
#include <thread>

#include "base/container.h"
#include "base/fork_safe_mutex.h"
#include "base/mallocs.h"
#include "base/range.h"
#include "base/system.h"
#include "base/unnamed_files.h"

namespace memplan::detail {
namespace {

// MADV_COLLAPSE, which older headers lack. Before Linux 6.1 it fails, and khugepaged does the work.
constexpr int collapse_advice = 25;

constexpr std::uint64_t smallest_page_bytes = 4096;
constexpr std::uint64_t max_bytes_in_one_look = 16 << 20;

// If a far address is taken, the next try is as far again from the kernel's own choice.
constexpr int far_addresses_tried = 4;

// oneDNN writes each kernel into an executable mapping of at least this size, with no file.
constexpr std::uint64_t kernel_mapping_bytes = 256 << 10;

void* map_anonymous(void* hint, std::uint64_t size, int flags) {
  return mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

// Collapsing would override the administrator's choice.
bool huge_pages_are_allowed() {
  std::string setting;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), setting);
  return setting.find("[never]") == std::string::npos;
}

bool overcommit_is_off() {
  return std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';
}

// From a file of lines such as "VmSize:  1024 kB". Zero if there is no such line.
std::uint64_t bytes_listed_in(const char* path, std::string_view label) {
  std::ifstream file(path);
  std::string word;
  while (file >> word && word != label) continue;
  std::uint64_t kibibytes = 0;
  file >> kibibytes;
  return kibibytes << 10;
}

struct MappingLine {
  static std::optional<MappingLine> from(const std::string& line) {
    unsigned long begin = 0;
    unsigned long end = 0;
    std::array<char, 5> access{};
    unsigned long inode = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx %4s %*x %*s %lu", &begin, &end, access.data(), &inode) !=
        4)
      return {};
    return MappingLine{begin,
                       access[2] == 'x' && inode == 0 && end - begin >= kernel_mapping_bytes};
  }

  std::uintptr_t begin = 0;
  bool is_for_code = false;
};

// FBGEMM's mappings for code are like oneDNN's, but start with padding. The kernel does the
// reading, since another thread may unmap them.
bool holds_onednn_kernels(const MappingLine& mapping) {
  if (!mapping.is_for_code) return false;
  std::uint64_t first_bytes = 0;
  std::ifstream memory("/proc/self/mem", std::ios::binary);
  memory.seekg(static_cast<std::streamoff>(mapping.begin));
  memory.read(reinterpret_cast<char*>(&first_bytes), sizeof first_bytes);
  return !memory || first_bytes != 0;
}

// All, and those that files back. The file is opened each time: a descriptor that was kept would
// name the parent after fork().
std::pair<std::uint64_t, std::uint64_t> read_resident_pages() {
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  std::array<char, 128> text{};
  const bool has_text = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  unsigned long resident = 0;
  unsigned long shared = 0;
  if (!has_text || std::sscanf(text.data(), "%*u %lu %lu", &resident, &shared) != 2) return {};
  return {resident, shared};
}

// OpenMP may have pinned the calling thread to one core, and then it knows how many there were.
int allowed_cores() {
  cpu_set_t allowed;
  const int of_thread = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
  const std::array pinning = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"};
  const auto of_openmp = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_procs"));
  const bool may_be_pinned =
      std::ranges::any_of(pinning, [](const char* name) { return std::getenv(name) != nullptr; });
  return may_be_pinned && of_openmp != nullptr ? std::max(of_thread, of_openmp()) : of_thread;
}

// pip's LibTorch links MKL statically, which leaves out the public name and keeps the function
// behind it. Null where there is no MKL.
auto find_mkl_buffer_release() {
  void* found = dlsym(RTLD_DEFAULT, "MKL_Thread_Free_Buffers");
  if (found == nullptr) found = dlsym(RTLD_DEFAULT, "mkl_serv_thread_free_buffers");
  return reinterpret_cast<void (*)()>(found);
}

class LinuxSystem final : public System {
 public:
  std::uint64_t page_bytes() override { return sysconf(_SC_PAGESIZE); }
  std::uint64_t memory_bytes() override {
    const std::uint64_t machine = sysconf(_SC_PHYS_PAGES) * page_bytes();
    return std::min(machine, read_container().memory_bytes.value_or(machine));
  }

  Container container() override { return read_container(); }

  std::vector<std::filesystem::path> shared_places() override {
    std::vector<std::filesystem::path> places = {"/dev/shm"};
    for (const char* variable : {"XDG_RUNTIME_DIR", "TMPDIR"}) {
      if (const char* const folder = std::getenv(variable)) places.emplace_back(folder);
    }
    places.emplace_back("/tmp");
    return places;
  }

  std::vector<std::filesystem::path> disk_places() override {
    std::vector<std::filesystem::path> places = {"/var/tmp", "/tmp"};
    const char* const folder = std::getenv("TMPDIR");
    if (folder != nullptr && *folder != '\0') places.emplace(places.begin(), folder);
    return places;
  }
  bool is_in_memory(const std::filesystem::path& folder) override {
    return unnamed_files::is_in_memory(folder);
  }
  std::byte* map_file(const std::filesystem::path& folder, std::uint64_t size) override {
    if (!folder.empty()) return unnamed_files::map(folder, size);
    void* const pages = map_anonymous(nullptr, size, 0);
    return pages != MAP_FAILED ? static_cast<std::byte*>(pages) : nullptr;
  }
  void unmap_file(std::byte* at, std::uint64_t size) override { munmap(at, size); }
  void replace_file(std::byte* at, std::byte* with, std::uint64_t size) override {
    if (with == nullptr || mremap(with, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, at) != at)
      mprotect(at, size, PROT_NONE);
  }
  int write_out(std::byte* at, std::uint64_t size) override {
    return unnamed_files::write_out(at, size);
  }

  // gVisor calls every mapped page resident, and none file-backed.
  Accuracy accuracy() override {
    Accuracy accuracy{.tells_file_pages = read_resident_pages().second > 0,
                      .trims_all_threads = mallocs_.release_for_all_threads()};
    if (void* const probe = map_anonymous(nullptr, page_bytes(), 0); probe != MAP_FAILED) {
      accuracy.tells_unwritten_pages =
          unwritten_bytes(static_cast<std::byte*>(probe), page_bytes()) > 0;
      munmap(probe, page_bytes());
    }
    return accuracy;
  }

  double usable_cores() override {
    const double cores = allowed_cores();
    return std::min(cores, read_container().cores.value_or(cores));
  }

  std::uint64_t anonymous_bytes() override {
    const auto [all, file_backed] = read_resident_pages();
    return (all - file_backed) * page_bytes();
  }
  std::uint64_t resident_bytes() override { return read_resident_pages().first * page_bytes(); }

  Mappings mappings_except(const std::function<bool(const void*)>& is_skipped) override {
    Mappings sum;
    MappingLine mapping;
    std::ifstream smaps("/proc/self/smaps");
    for (std::string line; std::getline(smaps, line);) {
      unsigned long kibibytes = 0;
      if (std::sscanf(line.c_str(), "Rss: %lu", &kibibytes) != 1) {
        mapping = MappingLine::from(line).value_or(mapping);
      } else if (!is_skipped(reinterpret_cast<const void*>(mapping.begin))) {
        sum.resident_bytes += kibibytes << 10;
        if (holds_onednn_kernels(mapping)) sum.generated_code_bytes += kibibytes << 10;
      }
    }
    return sum;
  }

  bool has_generated_kernels() override {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (holds_onednn_kernels(MappingLine::from(line).value_or(MappingLine()))) return true;
    }
    return false;
  }

  Seconds now() override { return std::chrono::steady_clock::now().time_since_epoch(); }

  // The kernel places mappings downwards, so an address far below its next choice has room above.
  std::byte* far_address() override {
    void* const probe = map_anonymous(nullptr, 1, MAP_NORESERVE);
    if (probe == MAP_FAILED || munmap(probe, 1) != 0) return nullptr;
    const auto next_choice = reinterpret_cast<std::uintptr_t>(probe);
    const std::uintptr_t room = std::min<std::uintptr_t>(next_choice / 8, address_room);
    for (int attempt = 1; attempt <= far_addresses_tried; ++attempt) {
      auto* const address =
          reinterpret_cast<std::byte*>(round_up(next_choice - attempt * room, huge_page_bytes));
      if (map(address, 1) == Mapping::done && unmap(address, 1)) return address;
    }
    return nullptr;
  }

  // Linux 6.7 and 6.8 ignore a mere hint if the 2 MB after the range are not free as well. Before
  // 4.17 the flag is unknown, and the address is a hint all the same.
  Mapping map(std::byte* at, std::uint64_t size) override {
    void* const got = map_anonymous(at, size, MAP_NORESERVE | MAP_FIXED_NOREPLACE);
    if (got == at) return Mapping::done;
    if (got == MAP_FAILED) return errno == EEXIST ? Mapping::occupied : Mapping::refused;
    return munmap(got, size) == 0 ? Mapping::occupied : Mapping::refused;
  }

  bool unmap(std::byte* at, std::uint64_t size) override { return munmap(at, size) == 0; }

  bool discard(std::byte* at, std::uint64_t size) override {
    return madvise(at, size, MADV_DONTNEED) == 0;
  }

  // A call that fails may or may not have unmapped `to`.
  bool move(std::byte* from, std::byte* to, std::uint64_t size) override {
    if (mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to) return true;
    munmap(to, size);
    munmap(from, size);
    return false;
  }

  bool has_room_for(std::uint64_t size) override {
    void* const probe = map_anonymous(nullptr, size, 0);
    return probe != MAP_FAILED && munmap(probe, size) == 0;
  }

  std::uint64_t spare_addresses() override try {
    std::uint64_t spare = UINT64_MAX;
    for (const auto& [resource, label] :
         {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
      rlimit limit{};
      if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
      spare = std::min(spare, less(limit.rlim_cur, bytes_listed_in("/proc/self/status", label)));
    }
    if (!overcommit_is_off_) return spare;
    return std::min(spare, less(bytes_listed_in("/proc/meminfo", "CommitLimit:"),
                                bytes_listed_in("/proc/meminfo", "Committed_AS:")));
  } catch (const std::bad_alloc&) {
    return 0;
  }

  // While one thread purges, jemalloc lets another return at once, with the pages still there.
  void trim_heap() override {
    const std::lock_guard guard(trim_mutex_);
    mallocs_.release_free_pages();
  }

  void write_dirty_pages() override { sync(); }

  void trim_thread_caches() override {
    if (free_mkl_buffers_ != nullptr) free_mkl_buffers_();
  }

  void set_read_ahead(std::byte* at, std::uint64_t size, bool is_on) override {
    madvise(at, size, is_on ? MADV_NORMAL : MADV_RANDOM);
    // For good: an operator that sweeps many rows at once would fetch megabytes for each of them.
    if (!is_on) prefer_small_pages(at, size);
  }

  void prefer_small_pages(std::byte* at, std::uint64_t size) override {
    madvise(at, size, MADV_NOHUGEPAGE);
  }

  void prefer_huge_pages(std::byte* at, std::uint64_t size) override {
    madvise(at, size, MADV_HUGEPAGE);
  }

  bool move_to_huge_pages(std::byte* at, std::uint64_t size) override {
    return allows_huge_pages_ && madvise(at, size, MADV_HUGEPAGE) == 0 &&
           madvise(at, size, collapse_advice) == 0;
  }

  // Linux has no call for it, but does it at once to offer a part.
  void split_huge_page(std::byte* free_page) override { offer(free_page, page_bytes()); }

  void offer(std::byte* at, std::uint64_t size) override { madvise(at, size, MADV_FREE); }

  std::uint64_t written_bytes(std::byte* huge_page) override {
    return resident_part_of(huge_page, huge_page_bytes).value_or(0);
  }

  std::uint64_t unwritten_bytes(std::byte* at, std::uint64_t size) override {
    std::uint64_t bytes = 0;
    for (std::uint64_t done = 0; done < size; done += max_bytes_in_one_look) {
      const std::uint64_t part = std::min(size - done, max_bytes_in_one_look);
      bytes += part - resident_part_of(at + done, part).value_or(part);
    }
    return bytes;
  }

  bool start_thread(std::function<void()> body) override {
    // The thread inherits this mask, so the host's signals never land on it.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    if (pthread_sigmask(SIG_SETMASK, &all, &before) != 0) return false;
    bool started = true;
    try {
      std::thread([body = std::move(body)] {
        pthread_setname_np(pthread_self(), "memplan");
        body();
      }).detach();
    } catch (const std::exception&) {
      started = false;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return started;
  }

  // A thread is known by its CPU clock, whose number is negative.
  ThreadId thread_id() override {
    clockid_t clock = -1;
    pthread_getcpuclockid(pthread_self(), &clock);
    return clock;
  }

  Seconds cpu_time_of(ThreadId thread) override {
    timespec time{};
    clock_gettime(static_cast<clockid_t>(thread), &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  // The number of a thread's clock holds its id. The file reads "ID (NAME) STATE ...".
  bool is_runnable(ThreadId thread) override {
    std::string line;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(~(thread >> 3)) + "/stat"),
                 line);
    return line.substr(line.rfind(')') + 1).starts_with(" R");
  }

  bool sleep(const std::atomic<std::uint32_t>& word, std::uint32_t value,
             Seconds longest) override {
    const auto whole = std::chrono::floor<std::chrono::seconds>(longest);
    const timespec time{whole.count(),
                        std::chrono::floor<std::chrono::nanoseconds>(longest - whole).count()};
    return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &time, nullptr, 0) != 0 &&
           errno == EINTR;
  }

  void wake(const std::atomic<std::uint32_t>* word) override {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }

  bool fence_all_threads() override {
    const auto call = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
    return call(MEMBARRIER_CMD_PRIVATE_EXPEDITED) ||
           (call(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
            call(MEMBARRIER_CMD_PRIVATE_EXPEDITED));
  }

 private:
  std::optional<std::uint64_t> resident_part_of(std::byte* at, std::uint64_t size) {
    std::array<unsigned char, max_bytes_in_one_look / smallest_page_bytes> pages{};
    if (mincore(at, size, pages.data()) != 0) return {};
    return page_bytes() * std::count_if(pages.begin(), pages.begin() + size / page_bytes(),
                                        [](auto page) { return (page & 1) != 0; });
  }

  const Mallocs mallocs_;
  ForkSafeMutex trim_mutex_;
  const bool allows_huge_pages_ = huge_pages_are_allowed();
  const bool overcommit_is_off_ = overcommit_is_off();
  void (*const free_mkl_buffers_)() = find_mkl_buffer_release();
};

}  // namespace

System& linux_system() {
  static System& system = *new LinuxSystem;
  return system;
}

}  // namespace memplan::detail
