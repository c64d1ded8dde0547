#include "observe/account.h"

#include <algorithm>

namespace memplan::detail {

std::uint64_t resident_outside(Pool& pool) {
  return less(pool.system().resident_bytes(), pool.usage().resident_bytes);
}

// The pool's parts are from its own books, and the rest from the kernel's list of mappings.
MemoryAccount account_of(Pool& pool, std::optional<std::uint64_t> before_first_run) {
  const System::Mappings others =
      pool.system().mappings_except([&](const void* start) { return pool.may_contain(start); });
  const Pool::Usage usage = pool.usage();
  const std::uint64_t written = less(usage.resident_bytes, pool.unwritten_bytes());
  MemoryAccount account{.resident_bytes = pool.system().resident_bytes(),
                        .before_first_run_bytes = before_first_run.value_or(others.resident_bytes),
                        .kernel_code_bytes = others.generated_code_bytes};
  account.held_output_bytes = std::min(usage.used_bytes - usage.leased_bytes, written);
  account.arena_bytes = std::min(usage.leased_bytes, written - account.held_output_bytes);
  account.free_pool_bytes = written - account.held_output_bytes - account.arena_bytes;
  account.outside_c10_bytes =
      static_cast<std::int64_t>(others.resident_bytes - account.before_first_run_bytes);
  return account;
}

}  // namespace memplan::detail
