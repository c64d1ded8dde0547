#include "base/options.h"

#include <gtest/gtest.h>

#include "memplan/error.h"
#include "memplan/option_value.h"
#include "support/programs.h"

namespace memplan::test {
namespace {

Options with_variable(const char* name, const char* value) {
  const std::unique_ptr<const char, int (*)(const char*)> unset_later(name, unsetenv);
  setenv(name, value, 1);
  return detail::resolve_options({.max_plans = 3});
}

TEST(Options, VariablesOverrideFields) {
  EXPECT_FALSE(with_variable("MEMPLAN_ENABLED", "Off").enabled);
  EXPECT_EQ(with_variable("MEMPLAN_STRATEGY", "naive").strategy, "naive");
  EXPECT_EQ(with_variable("MEMPLAN_MAX_PLANS", " 7\r").max_plans, 7);
  EXPECT_EQ(with_variable("MEMPLAN_MAX_PLANS", "").max_plans, 3);
  EXPECT_EQ(with_variable("MEMPLAN_MAX_TRACE_EVENTS", "9").max_trace_events, 9);
  EXPECT_EQ(with_variable("MEMPLAN_POOL_BUDGET", "2 GiB").pool_budget, 1ULL << 31);
  EXPECT_EQ(with_variable("MEMPLAN_POOL_BUDGET", "1.5Gi").pool_budget, 3ULL << 29);
  EXPECT_EQ(with_variable("MEMPLAN_IDLE_SECONDS", "0.5").idle_seconds, 0.5);
  EXPECT_TRUE(with_variable("MEMPLAN_FILL_FREED", "1").fill_freed);
  EXPECT_EQ(with_variable("MEMPLAN_LOG_LEVEL", "INFO").log_level, "info");
}

TEST(Options, ABadValueIsAnError) {
  for (const char* name : {"MEMPLAN_ENABLED", "MEMPLAN_STRATEGY", "MEMPLAN_MAX_PLANS",
                           "MEMPLAN_POOL_BUDGET", "MEMPLAN_IDLE_SECONDS", "MEMPLAN_LOG_LEVEL"}) {
    for (const char* value : {"-1", "nan", "3x", "1.5.5G", "1.G", "99999999999999G"}) {
      EXPECT_THROW(with_variable(name, value), Error) << name << '=' << value;
    }
  }
}

TEST(Options, AreSetByNameWithCountsAsNumbersOrText) {
  Options options;
  detail::set_option(options, "pool_budget", std::string("512M"));
  detail::set_option(options, "idle_seconds", std::int64_t{3});
  detail::set_option(options, "huge_pages", false);
  EXPECT_EQ(options.pool_budget, 512 << 20);
  EXPECT_EQ(options.idle_seconds, 3);
  EXPECT_FALSE(options.huge_pages);
  EXPECT_THROW(detail::set_option(options, "max_plans", std::int64_t{-1}), Error);
  EXPECT_THROW(detail::set_option(options, "enabled", std::string("no")), Error);
}

TEST(Log, IsQuietByDefaultAndNeverFloods) {
  testing::internal::CaptureStderr();
  warm_up(*make_model(), chain(4, 64));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  for (int count = 0; count < 300; ++count)
    warm_up(*make_model({.log_level = "info"}), chain(4, 64));
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_NE(printed.find("adopted a plan, as its shape class had none"), std::string::npos);
  EXPECT_LT(std::ranges::count(printed, '\n'), 100);
}

}  // namespace
}  // namespace memplan::test
