// The cost of an allocation and its free, by replaying a trace through c10::Allocator with no
// compute: replay_benchmark TRACE. Preload a malloc to measure LibTorch's allocator on top of it.

#include <benchmark/benchmark.h>
#include <c10/core/CPUAllocator.h>
#include <memplan/files.h>
#include <memplan/model_memory.h>

#include <array>
#include <ctime>
#include <iostream>
#include <random>

namespace {

using memplan::Event;

void replay(const memplan::Trace& trace, c10::Allocator& allocator,
            std::vector<c10::DataPtr>& live) {
  for (const Event event : trace.events) {
    if (event.kind == Event::Kind::allocate) {
      live[event.id] = allocator.allocate(trace.allocations[event.id].size);
    } else if (event.kind == Event::Kind::free) {
      live[event.id].clear();
    }
  }
}

// Each repetition has new threads, and a malloc sets a thread up during its first calls.
constexpr int untimed_requests = 3;

void measure_cost(benchmark::State& state, const memplan::Trace& trace,
                  memplan::ModelMemory* memory) {
  auto& allocator = memory != nullptr ? *c10::GetCPUAllocator() : *c10::GetDefaultCPUAllocator();
  std::vector<c10::DataPtr> live(trace.allocations.size());
  const auto request = [&] {
    const auto run = memory != nullptr ? memory->run() : memplan::Run();
    replay(trace, allocator, live);
  };
  for (int count = 0; count < untimed_requests; ++count) request();
  for ([[maybe_unused]] const auto iteration : state) request();
  state.counters["allocations"] = {static_cast<double>(live.size()),
                                   benchmark::Counter::kAvgThreads};
}

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// The difference is far below the drift between two benchmarks, so the two take turns in one.
void measure_forwarding(benchmark::State& state, const memplan::Trace& trace) {
  const std::array allocators = {c10::GetDefaultCPUAllocator(), c10::GetCPUAllocator()};
  std::vector<c10::DataPtr> live(trace.allocations.size());
  for (int count = 0; count < untimed_requests; ++count) replay(trace, *allocators[0], live);
  std::array<double, 2> seconds{};
  std::minstd_rand random(state.thread_index() + 1);
  for ([[maybe_unused]] const auto iteration : state) {
    const std::size_t first = random() % 2;
    for (const std::size_t arm : {first, 1 - first}) {
      const double start = thread_seconds();
      replay(trace, *allocators[arm], live);
      seconds[arm] += thread_seconds() - start;
    }
  }
  state.counters["direct_seconds"] = seconds[0];
  state.counters["forwarded_seconds"] = seconds[1];
}

void add(const char* name, const std::function<void(benchmark::State&)>& measure) {
  auto* const entry = benchmark::RegisterBenchmark(name, measure);
  for (const int threads : {1, 2, 32, 64}) entry->Threads(threads);
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::cerr << "usage: replay_benchmark TRACE [--benchmark_...]\n";
    return 2;
  }
  const memplan::Trace trace = memplan::load_trace(argv[1]);
  memplan::ModelMemory memory;
  for (int request = 0; request < 3; ++request) {
    std::vector<c10::DataPtr> live(trace.allocations.size());
    const auto run = memory.run();
    replay(trace, *c10::GetCPUAllocator(), live);
  }
  memory.wait_for_plans();
  add("libtorch", [&](benchmark::State& state) { measure_cost(state, trace, nullptr); });
  add("replay", [&](benchmark::State& state) { measure_cost(state, trace, &memory); });
  add("outside_a_run", [&](benchmark::State& state) { measure_forwarding(state, trace); });
  benchmark::RunSpecifiedBenchmarks();
}
