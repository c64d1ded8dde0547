#pragma once

#include <cstdlib>
#include <new>

#include "run/router.h"
#include "support/fake_system.h"

namespace memplan::test {

/// Stands in for LibTorch under the real router. Its ordinary allocator is malloc.
struct Host {
  struct Data {
    void* get() const { return pointer; }
    void* pointer;
  };

  static inline detail::Runtime* runtime = &detail::process_runtime();
  static inline thread_local int ordinary_calls = 0;
  static inline thread_local int failures_to_come = 0;
  static inline thread_local bool profiling = false;
  static inline thread_local int frees_seen = 0;

  static detail::Pool& pool() { return runtime->pool; }
  static detail::Gate& gate() { return runtime->gate; }
  [[noreturn]] static void pass_on(const MemoryLimitError& refusal) { throw refusal; }
  static Data own(void* pointer) { return {pointer}; }
  static Data allocate_ordinary(std::size_t size) {
    ++ordinary_calls;
    if (failures_to_come == 0) return {std::malloc(size)};
    --failures_to_come;
    throw std::bad_alloc();
  }
  static void* disown(Data& data) { return data.pointer; }
  static void free_ordinary(void* pointer) { std::free(pointer); }
  static bool is_profiling() { return profiling; }
  static void report_allocation(void* /*pointer*/, std::size_t /*size*/) {}
  static void report_free(void* /*pointer*/) { ++frees_seen; }
};

using Router = detail::Router<Host>;

/// While it lives, the host and new models use a pool of their own, on a fake system.
struct Sandbox {
  Sandbox() {
    Host::runtime = &runtime;
    // A call that is made under the pool's lock hangs here.
    system.on_call = system.on_offer = [this] { runtime.pool.usage(); };
    system.pool_bytes = [this] {
      const std::uint64_t unwritten = runtime.pool.unwritten_bytes();
      const std::uint64_t resident = runtime.pool.usage().resident_bytes;
      return resident - std::min(resident, unwritten);
    };
  }
  ~Sandbox() { Host::runtime = &detail::process_runtime(); }

  /// Lets time pass, and does what the background thread would.
  void idle(double seconds) {
    constexpr int steps = 4;
    for (int step = 0; step < steps; ++step) {
      system.pass(seconds / steps);
      runtime.upkeep.do_what_is_due();
    }
  }

  FakeSystem system;
  detail::Runtime runtime{system};
  detail::Pool& pool = runtime.pool;
};

}  // namespace memplan::test
