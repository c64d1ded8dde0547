// Whatever the requests do and whichever system calls fail, tensors stay intact.

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>

#include "support/traffic.h"

namespace {

// The pool is slow beside replay alone, and longer inputs find nothing new.
constexpr int max_requests = 40;

void require_no(const char* fault) {
  if (fault == nullptr) return;
  std::puts(fault);
  std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  using namespace memplan::test;
  FuzzedDataProvider data(bytes, size);
  const auto draw = [&]() -> unsigned { return data.ConsumeIntegral<std::uint8_t>(); };
  Sandbox sandbox;
  Traffic traffic(sandbox, data.ConsumeBool());
  for (int request = 0; request < max_requests && data.remaining_bytes() > 0; ++request) {
    // Never a background thread, so that an input always does the same.
    sandbox.system.fail(draw() | FakeSystem::threads, 1);
    require_no(traffic.serve_one(draw));
  }
  require_no(traffic.finish());
  return 0;
}
