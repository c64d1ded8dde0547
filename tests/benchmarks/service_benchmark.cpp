// What an admission that need not wait costs, when the processes of one service all make them at
// once under a share. Each times every kind of work with no limit, and then with one. The
// difference in its thread's CPU time counts, since there may be fewer cores than processes. Cells
// are the median and the range over the processes.

#include <ATen/ops/empty.h>
#include <memplan/model_memory.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "thread_time.h"

namespace {

constexpr unsigned max_processes = 16;
constexpr int requests = 10'000;
constexpr unsigned timeout_seconds = 120;

constexpr std::int64_t elements = 1 << 16;

using Work = void (*)(memplan::ModelMemory&, memplan::Inputs);
constexpr std::array<Work, 3> kinds_of_work = {
    [](memplan::ModelMemory& memory, memplan::Inputs inputs) {
      const auto run = memory.run(inputs);
      at::empty({elements});
    },
    [](memplan::ModelMemory& memory, memplan::Inputs inputs) { memory.request(inputs).close(); },
    [](memplan::ModelMemory& memory, memplan::Inputs inputs) {
      const auto request = memory.request(inputs, "with a tensor");
      at::empty({elements});
    },
};

struct Shared {
  pthread_barrier_t barrier;
  std::array<std::array<double, max_processes>, kinds_of_work.size()> added;
  std::array<std::uint64_t, max_processes> waits;
};

double time_of(Work work, memplan::ModelMemory& memory, int count) {
  const std::vector<c10::IValue> inputs = {at::empty({1, 16})};
  const double start = memplan::test::thread_microseconds();
  for (int index = 0; index < count; ++index) work(memory, inputs);
  return (memplan::test::thread_microseconds() - start) / count;
}

void warm_up(memplan::ModelMemory& memory) {
  for (const Work work : kinds_of_work) {
    for (int count = 0; count < 4; ++count, memory.wait_for_plans()) time_of(work, memory, 25);
  }
}

void serve(Shared& shared, unsigned index, unsigned processes) {
  std::vector<double> plain;
  plain.reserve(kinds_of_work.size());
  memplan::ModelMemory unlimited;
  warm_up(unlimited);
  for (const Work work : kinds_of_work) plain.push_back(time_of(work, unlimited, requests));

  const std::string service = "service_benchmark " + std::to_string(getppid());
  memplan::ModelMemory memory(
      {.memory_limit = "100%", .container_memory = "16G", .service = service});
  warm_up(memory);
  while (memory.stats().service_workers != processes) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  const std::uint64_t earlier_waits = memory.stats().waits;
  for (std::size_t kind = 0; kind < kinds_of_work.size(); ++kind) {
    pthread_barrier_wait(&shared.barrier);
    shared.added[kind][index] = time_of(kinds_of_work[kind], memory, requests) - plain[kind];
  }
  shared.waits[index] = memory.stats().waits - earlier_waits;
  pthread_barrier_wait(&shared.barrier);
}

// True in the parent, once it has printed its row, and false in each worker, once that is done.
bool measure(Shared& shared, unsigned processes) {
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared.barrier, &between_processes, processes);
  std::cout.flush();
  for (unsigned index = 0; index < processes; ++index) {
    if (fork() != 0) continue;
    alarm(timeout_seconds);  // It would otherwise wait for ever for a worker that has failed.
    serve(shared, index, processes);
    return false;
  }
  unsigned succeeded = 0;
  for (int status = 0; wait(&status) > 0;) succeeded += status == 0 ? 1 : 0;
  if (succeeded != processes) throw std::runtime_error("a worker failed");
  pthread_barrier_destroy(&shared.barrier);

  std::uint64_t waits = 0;
  for (unsigned index = 0; index < processes; ++index) waits += shared.waits.at(index);
  std::cout << "| " << processes << " | ";
  for (const auto& added : shared.added) {
    std::cout << memplan::test::median_and_range({added.begin(), added.begin() + processes})
              << " | ";
  }
  std::cout << waits << " |\n";
  return true;
}

}  // namespace

int main() try {
  void* const page =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  std::cout << "| processes | µs that a limit adds to a run | to an empty request | to a request "
               "with a tensor | waits |\n"
               "|---|---|---|---|---|\n";
  for (const unsigned processes : {1U, 4U, max_processes}) {
    if (!measure(*static_cast<Shared*>(page), processes)) break;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
