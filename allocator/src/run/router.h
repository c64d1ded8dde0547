#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>

#include "run/run_observer.h"
#include "run/thread_runs.h"

namespace memplan::detail {

/// Decides who serves each allocation and each free: a run, the pool or the ordinary allocator.
/// `Host` is LibTorch, or the tests' stand-in for it. It has these static members:
///
///   Data                      owns one allocation
///   pool()
///   own(pointer)              a Data that Router::free will free
///   allocate_ordinary(size)   a Data; it throws if it fails
///   disown(data)              its pointer, if free_ordinary can free that alone; otherwise null
///   free_ordinary(pointer)
///   is_profiling(), report_allocation(pointer, size), report_free(pointer)
template <class Host>
class Router {
 public:
  using Data = typename Host::Data;

  static Data allocate(std::size_t size) {
    RunState* const run = innermost_run;
    if (run == nullptr) return allocate_outside_runs(size);
    if (size > 0) {
      if (void* const slice = run->allocate_hit(size)) return own(*run, slice, size);
    }
    return allocate_without_hit(size);
  }

  /// The one deleter. oneDNN frees through it whatever it allocated, even before the installation.
  static void free(void* pointer) {
    RunState* const run = innermost_run;
    if (run == nullptr) {
      if (!Host::pool().may_contain(pointer)) return Host::free_ordinary(pointer);
    } else if (run->free_hit(pointer)) {
      return;
    }
    free_without_hit(pointer);
  }

 private:
  static Data own(RunState& run, void* pointer, std::size_t size) {
    Data data = Host::own(pointer);
    if (Host::is_profiling()) [[unlikely]] {
      run.stop_hits();  // So that the free is reported too.
      Host::report_allocation(pointer, size);
    }
    return data;
  }

  // Memory that the pool holds idle must not be the reason that a request fails.
  static Data allocate_ordinary(std::size_t size) {
    try {
      return Host::allocate_ordinary(size);
    } catch (const std::exception&) {
      if (!Host::pool().trim_to_fit(size)) throw;
      return Host::allocate_ordinary(size);
    }
  }

  static Data allocate_outside_runs(std::size_t size) {
    Data data = allocate_ordinary(size);
    Elsewhere::note_allocation(size);
    if (size >= Pool::min_bytes_to_make_room_for) [[unlikely]] {
      Host::pool().make_room_for(data.get(), size);
    }
    return data;
  }

  [[gnu::noinline]] static Data allocate_without_hit(std::size_t size) {
    RunState* const run = current_run();
    // A size this large is a negative number by mistake: the ordinary allocator has the message.
    if (run == nullptr || size == 0 || size > PTRDIFF_MAX) return allocate_outside_runs(size);
    if (void* const pointer = run->allocate(size)) return own(*run, pointer, size);
    Data data = allocate_ordinary(size);
    void* const pointer = Host::disown(data);
    if (pointer == nullptr) return data;
    run->note_ordinary(pointer, size);
    return Host::own(pointer);
  }

  [[gnu::noinline]] static void free_without_hit(void* pointer) {
    if (Host::pool().may_contain(pointer)) Host::report_free(pointer);
    for (RunState* run = innermost_run; run != nullptr; run = run->outer.get()) {
      if (run->free(pointer)) return;
    }
    if (!Host::pool().free(pointer)) return Host::free_ordinary(pointer);
    if (innermost_run == nullptr) Host::pool().offer_free_pages();
  }
};

}  // namespace memplan::detail
