// A service for the guest's containers: guest_load STEP=NUMBER...
//
// It takes the steps in order, and prints a line for the outcome of each request. Most numbers are
// MiB. memplan's options come from the environment.

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fcntl.h>
#include <memplan/model_memory.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <thread>

namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

constexpr std::int64_t mib = 1 << 20;
constexpr std::int64_t page_bytes = 4096;
constexpr int clients = 6;

void say(const std::string& line) {
  std::cout << line + "\n" << std::flush;
}

// One byte a page costs the same memory as all of them, and an emulator far less time.
void* written(void* memory, std::int64_t bytes) {
  for (std::int64_t at = 0; at < bytes; at += page_bytes)
    static_cast<volatile char*>(memory)[at] = 1;
  return memory;
}

void* mapped(std::int64_t bytes, int flags, int file = -1) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return memory;
}

at::Tensor tensor_of(std::int64_t bytes) {
  at::Tensor tensor = at::empty({bytes}, at::kByte);
  written(tensor.data_ptr(), bytes);
  return tensor;
}

// It has no name, and stays open.
int file_of(std::int64_t mebibytes) {
  const int file = open(fs::temp_directory_path().c_str(), O_TMPFILE | O_RDWR, 0600);
  const std::string piece(mib, 'x');
  for (std::int64_t count = 0; count < mebibytes; ++count) {
    if (write(file, piece.data(), mib) != mib) throw std::runtime_error("cannot write a file");
  }
  return file;
}

fs::path container_file(const char* of_version_2, const char* of_version_1) {
  const fs::path container = std::getenv("CONTAINER");
  return container / (fs::exists(container / of_version_2) ? of_version_2 : of_version_1);
}

std::int64_t charged_mebibytes() {
  std::int64_t bytes = 0;
  std::ifstream(container_file("memory.current", "memory.usage_in_bytes")) >> bytes;
  return bytes / mib;
}

class Service {
 public:
  /// The request holds its memory for a while, so that others meet it.
  void serve(std::int64_t mebibytes, int upload = -1) try {
    const auto request = memory_.request({mebibytes});
    const auto run = memory_.run({mebibytes});
    const at::Tensor tensor = tensor_of(mebibytes * mib);
    if (upload >= 0 && pread(upload, tensor.data_ptr(), mebibytes * mib, 0) <= 0)
      return say("lost");
    std::this_thread::sleep_for(500ms);
    say("served");
  } catch (const memplan::MemoryLimitError& error) {
    say(to_string(error.reason));
    std::cerr << error.what() << '\n';
  }

  /// Layers that each read the one before, beside a first tensor that the last reads again. Each of
  /// the three that are live together has this size. Says the result and the time.
  void run_layers(std::int64_t mebibytes, const std::function<at::Tensor(std::int64_t)>& make) {
    const auto start = std::chrono::steady_clock::now();
    const auto run = memory_.run({mebibytes});
    const auto layer = [&](const at::Tensor* one, const at::Tensor* other) {
      at::Tensor next = make(mebibytes * mib);
      for (std::int64_t at = 0; at < mebibytes * mib; at += page_bytes) {
        const auto byte_of = [&](auto* from) {
          return from ? from->template data_ptr<std::uint8_t>()[at] : at / page_bytes;
        };
        next.data_ptr<std::uint8_t>()[at] = 3 * byte_of(one) + byte_of(other) % 251;
      }
      return next;
    };
    const at::Tensor first = layer(nullptr, nullptr);
    at::Tensor latest = layer(&first, nullptr);
    latest = layer(&latest, nullptr);
    latest = layer(&latest, &first);
    std::uint64_t digest = 0;
    for (std::int64_t at = 0; at < mebibytes * mib; at += page_bytes)
      digest = digest * 31 + latest.data_ptr<std::uint8_t>()[at];
    say("digest " + std::to_string(digest));
    say(std::to_string((std::chrono::steady_clock::now() - start) / 1ms) + " ms");
  }

  /// Keeps a small tensor in each huge page of the pool, and says how much trim() then frees.
  void trim_around_small_tensors(std::int64_t mebibytes) {
    constexpr std::int64_t small_bytes = 64 << 10;
    std::vector<at::Tensor> kept;
    {
      const auto run = memory_.run();
      std::vector<at::Tensor> dropped;
      for (std::int64_t count = 0; count < mebibytes / 2; ++count) {
        kept.push_back(tensor_of(small_bytes));
        dropped.push_back(tensor_of(2 * mib - small_bytes));
      }
      while (huge_mebibytes() < mebibytes * 9 / 10) std::this_thread::sleep_for(100ms);
    }
    const std::int64_t before = charged_mebibytes();
    memory_.trim();
    say("freed " + std::to_string(before - charged_mebibytes()));
  }

 private:
  static std::int64_t huge_mebibytes() {
    std::ifstream rollup("/proc/self/smaps_rollup");
    for (std::string word; rollup >> word && word != "AnonHugePages:";) continue;
    std::int64_t kibibytes = 0;
    rollup >> kibibytes;
    return kibibytes >> 10;
  }

  memplan::ModelMemory memory_;
};

void on_each_client(const std::function<void()>& work) {
  std::vector<std::jthread> threads(clients);
  for (auto& thread : threads) thread = std::jthread(work);
}

void read_mapped_file(std::int64_t mebibytes) {
  const int file = file_of(0);
  if (ftruncate(file, mebibytes * mib) != 0) throw std::runtime_error("cannot extend a file");
  const auto* const bytes = static_cast<volatile char*>(mapped(mebibytes * mib, MAP_SHARED, file));
  for (std::int64_t at = 0; at < mebibytes * mib; at += page_bytes) bytes[at];
}

// What a program could do by hand, and leave the evicting to the kernel.
at::Tensor tensor_in_a_file(std::int64_t bytes) {
  const int file = file_of(0);
  if (posix_fallocate(file, 0, bytes) != 0) throw std::runtime_error("cannot extend a file");
  void* const memory = mapped(bytes, MAP_SHARED, file);
  close(file);
  return at::from_blob(memory, {bytes}, [bytes](void* pages) { munmap(pages, bytes); }, at::kByte);
}

void look_up_missing_files(std::int64_t count) {
  const std::string prefix = fs::temp_directory_path() / std::to_string(getpid());
  while (count-- > 0) std::ignore = access((prefix + "-" + std::to_string(count)).c_str(), F_OK);
}

void change_limit(std::int64_t mebibytes) {
  std::ofstream(container_file("memory.max", "memory.limit_in_bytes")) << mebibytes * mib;
  std::this_thread::sleep_for(1s);
}

// The ends of a pipe, which keep their numbers across exec.
constexpr int meeting_reader = 100;
constexpr int meeting_writer = 101;

// It returns once all the workers have called it, however long each took to start.
void meet_other_workers(std::int64_t /*unused*/) {
  close(meeting_writer);
  char byte = 0;
  std::ignore = read(meeting_reader, &byte, 1);
}

// True in the children. The parent waits for them.
bool fork_workers(std::int64_t count) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
  dup2(ends[0], meeting_reader);
  dup2(ends[1], meeting_writer);
  for (const int end : ends) close(end);
  while (count-- > 0) {
    if (fork() == 0) return true;
  }
  close(meeting_writer);
  while (wait(nullptr) > 0) continue;
  return false;
}

void take_steps(std::span<char*> arguments) {
  Service service;
  using Mib = std::int64_t;
  const std::map<std::string, std::function<void(std::int64_t)>> steps = {
      {"serve", [&](Mib size) { service.serve(size); }},
      {"crowd", [&](Mib size) { on_each_client([&] { service.serve(size); }); }},
      {"uploads", [&](Mib size) { on_each_client([&] { service.serve(size, file_of(size)); }); }},
      {"trim", [&](Mib size) { service.trim_around_small_tensors(size); }},
      {"layers",
       [&](Mib size) {
         service.run_layers(size, [](auto bytes) { return at::empty({bytes}, at::kByte); });
       }},
      {"mapped_layers", [&](Mib size) { service.run_layers(size, tensor_in_a_file); }},
      {"hold",
       [](Mib size) { written(mapped(size * mib, MAP_PRIVATE | MAP_ANONYMOUS), size * mib); }},
      {"share",
       [](Mib size) { written(mapped(size * mib, MAP_SHARED | MAP_ANONYMOUS), size * mib); }},
      {"meet", meet_other_workers},
      {"map", read_mapped_file},
      {"cache", [](Mib size) { fsync(file_of(size)); }},
      {"dirty", file_of},
      {"look_up", look_up_missing_files},
      {"limit", change_limit}};
  for (std::size_t index = 1; index < arguments.size(); ++index) {
    const std::string argument = arguments[index];
    const std::string name = argument.substr(0, argument.find('='));
    const std::int64_t number = std::stoll(argument.substr(name.size() + 1));
    // Each of the workers takes the steps that are left.
    if (name != "fork" && name != "spawn") {
      steps.at(name)(number);
    } else if (!fork_workers(number)) {
      return;
    } else if (name == "spawn") {
      arguments[index] = arguments[0];
      execv("/proc/self/exe", &arguments[index]);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  take_steps({argv, static_cast<std::size_t>(argc)});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
