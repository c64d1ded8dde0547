// The cost of an allocation and its free, by replaying a trace through c10::Allocator with no
// compute: replay_benchmark TRACE. Preload a malloc to measure LibTorch's allocator on top of it.

#include <benchmark/benchmark.h>
#include <c10/core/CPUAllocator.h>
#include <memplan/files.h>
#include <memplan/model_memory.h>

#include <iostream>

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

void add(const char* name, const memplan::Trace& trace, c10::Allocator* allocator,
         memplan::ModelMemory* memory) {
  auto* const entry = benchmark::RegisterBenchmark(name, [=, &trace](benchmark::State& state) {
    std::vector<c10::DataPtr> live(trace.allocations.size());
    for ([[maybe_unused]] const auto iteration : state) {
      const auto run = memory != nullptr ? memory->run() : memplan::Run();
      replay(trace, *allocator, live);
    }
    state.counters["allocations"] = {static_cast<double>(live.size()),
                                     benchmark::Counter::kAvgThreads};
  });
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
  add("libtorch", trace, c10::GetDefaultCPUAllocator(), nullptr);
  add("outside_a_run", trace, c10::GetCPUAllocator(), nullptr);
  add("replay", trace, c10::GetCPUAllocator(), &memory);
  benchmark::RunSpecifiedBenchmarks();
}
