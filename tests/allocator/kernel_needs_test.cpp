#include <gtest/gtest.h>

#include "observe/findings.h"

namespace memplan::test {
namespace {

bool advises_a_kernel_cache_after(std::uint64_t runs, std::uint64_t shapes) {
  detail::KernelNeeds needs;
  needs.note_kernels_of_a_shape(28);
  for (std::uint64_t run = 0; run < runs; ++run) needs.note_run(run % shapes);
  const auto found =
      detail::diagnose({}, {.recent = {.runs = runs}},
                       {.kernels = needs.estimate(), .growth_outside_pool = 140 << 20});
  return !found.empty() && found[0].finding.kind == "kernel_cache";
}

TEST(KernelAdvice, ComesEarlyOnlyIfShapesDoNotRepeat) {
  EXPECT_TRUE(advises_a_kernel_cache_after(32, 32));
  EXPECT_FALSE(advises_a_kernel_cache_after(12, 12));
  EXPECT_FALSE(advises_a_kernel_cache_after(60, 30));
}

}  // namespace
}  // namespace memplan::test
