#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>

#include "run/current_request.h"
#include "run/run_observer.h"
#include "run/thread_runs.h"

namespace memplan::detail {

/// Decides who serves each allocation and each free: a run, the pool or the ordinary allocator.
/// `Host` is LibTorch, or the tests' stand-in for it. It has these static members:
///
///   Data                      owns one allocation
///   pool(), gate()
///   own(pointer)              a Data that Router::free will free
///   allocate_ordinary(size)   a Data; it throws if it fails
///   disown(data)              its pointer, if free_ordinary can free that alone; otherwise null
///   free_ordinary(pointer)
///   pass_on(refusal)          rethrows the refusal that is being handled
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
      if (!Host::pool().may_contain(pointer) && !Host::gate().holds_unpooled()) {
        return Host::free_ordinary(pointer);
      }
    } else if (run->free_hit(pointer)) {
      return;
    }
    free_without_hit(pointer);
  }

  /// It is no event of the calling thread's run, if there is one.
  static Data allocate_outside_runs(std::size_t size) {
    if (size >= Gate::min_large_bytes && Host::gate().has_limit() && size <= PTRDIFF_MAX) {
      return Host::gate().stops_tensors() ? allocate_under_limit(size)
                                          : allocate_while_loading(size);
    }
    Data data = allocate_ordinary(size);
    Elsewhere::note_allocation(size);
    if (size >= Pool::min_bytes_to_make_room_for) [[unlikely]] {
      Host::pool().make_room_for(data.get(), size);
    }
    return data;
  }

  static bool is_own(const void* pointer) {
    return Host::pool().may_contain(pointer) || Host::gate().spill().contains(pointer);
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

  static Data own_reported(void* pointer, std::size_t size) {
    if (Host::is_profiling()) Host::report_allocation(pointer, size);
    return Host::own(pointer);
  }

  static auto unless_refused(const auto& ask) try {
    return ask();
  } catch (const MemoryLimitError& refusal) {
    Host::pass_on(refusal);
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

  // The pool serves it, since the gate knows to the page what the pool holds.
  [[gnu::noinline]] static Data allocate_under_limit(std::size_t size) {
    const std::shared_ptr<RequestState> request = current_request();
    const auto release = [](RequestState* joined) { joined->release(true); };
    const std::unique_ptr<RequestState, decltype(release)> held(
        request && request->try_join() ? request.get() : nullptr, release);
    Grant grant = unless_refused([&] { return Host::gate().take(held.get(), size); });
    Elsewhere::note_allocation(size);
    void* pointer = grant.take_spilled();
    if (pointer != nullptr) return own_reported(pointer, size);
    const auto take = [&](std::uint64_t budget) {
      return Host::pool().allocate(size, budget, pointer);
    };
    if (grant.take_from_pool(Host::pool(), UINT64_MAX, std::cref(take)) == Pool::Result::granted) {
      grant.prepare(pointer);
      grant.keep(pointer, true);
      return own_reported(pointer, size);
    }
    Data data = allocate_ordinary(size);
    pointer = Host::disown(data);
    grant.keep(pointer, false);
    return pointer != nullptr ? Host::own(pointer) : std::move(data);
  }

  [[gnu::noinline]] static Data allocate_while_loading(std::size_t size) {
    void* const block = unless_refused([&] { return Host::gate().take_while_loading(size); });
    if (block != nullptr) return own_reported(block, size);
    Data data = allocate_ordinary(size);
    Host::gate().note_loaded(data.get(), size);
    return data;
  }

  [[gnu::noinline]] static Data allocate_without_hit(std::size_t size) {
    RunState* const run = current_run();
    // A size this large is a negative number by mistake: the ordinary allocator has the message.
    if (run == nullptr || size == 0 || size > PTRDIFF_MAX) return allocate_outside_runs(size);
    if (void* const pointer = unless_refused([&] { return run->allocate(size); })) {
      return own(*run, pointer, size);
    }
    Data data = allocate_ordinary(size);
    void* const pointer = Host::disown(data);
    run->note_ordinary(pointer, size);
    return pointer != nullptr ? Host::own(pointer) : std::move(data);
  }

  [[gnu::noinline]] static void free_without_hit(void* pointer) {
    if (is_own(pointer)) Host::report_free(pointer);
    for (RunState* run = innermost_run; run != nullptr; run = run->outer.get()) {
      if (run->free(pointer)) return;
    }
    Gate& gate = Host::gate();
    const bool may_be_large = Host::pool().may_contain(pointer) || gate.holds_unpooled();
    if (may_be_large) gate.shrink(pointer, 0);
    const bool was_pooled = Host::pool().free(pointer);
    if (!was_pooled && !gate.spill().free(pointer)) Host::free_ordinary(pointer);
    if (may_be_large) gate.note_freed();
    if (was_pooled && innermost_run == nullptr) Host::pool().offer_free_pages();
  }
};

}  // namespace memplan::detail
