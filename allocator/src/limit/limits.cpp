#include "limit/limits.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <climits>
#include <cmath>

#include "base/options.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

// Far above any machine's memory, and safe to add up.
constexpr std::uint64_t max_limit_bytes = std::uint64_t{1} << 56;

std::optional<std::string> text_of(const Setting& setting) {
  std::string text = boost::to_lower_copy(boost::trim_copy(setting.text));
  return text.empty() || text == "off" ? std::nullopt : std::optional(std::move(text));
}

std::uint64_t positive_count(const std::string& name, const std::string& text) {
  const std::uint64_t count = parse_count(name, text);
  if (count == 0) throw Error(name + " is 0, but must be at least 1. Leave it out for no limit");
  return count;
}

std::uint64_t limit_from(const std::string& text, System& system) {
  if (!text.ends_with('%')) return std::min(positive_count("memory_limit", text), max_limit_bytes);
  const double percent = parse_number("the share in memory_limit", text.substr(0, text.size() - 1));
  if (!(percent > 0 && percent <= 100)) {
    throw Error("memory_limit is '" + text + "', but a share must be above 0% and at most 100%");
  }
  return static_cast<std::uint64_t>(
      std::ceil(percent / 100 * static_cast<double>(system.memory_bytes())));
}

}  // namespace

Limits::Limits(const Options& options, System& system) : max_wait(options.max_wait_seconds) {
  if (!options.enabled) return;
  if (!(options.max_wait_seconds >= 0)) {
    throw Error("max_wait_seconds is " + std::to_string(options.max_wait_seconds) +
                ", but must be at least 0");
  }
  if (const auto text = text_of(options.memory_limit)) memory_bytes = limit_from(*text, system);
  if (const auto text = text_of(options.max_concurrent_runs); text == "auto") {
    cores_to_fill = system.usable_cores();
  } else if (text) {
    concurrent_runs = positive_count("max_concurrent_runs", *text);
  }
  if (const auto text = text_of(options.kernel_cache); text == "auto") {
    takes_stored_kernel_cache = true;
  } else if (text) {
    kernel_cache = std::min<std::uint64_t>(parse_count("kernel_cache", *text), INT_MAX);
  }
}

std::uint64_t Limits::max_runs(int threads) const {
  if (!cores_to_fill) return concurrent_runs.value_or(0);
  return static_cast<std::uint64_t>(std::ceil(*cores_to_fill / std::max(threads, 1)));
}

}  // namespace memplan::detail
