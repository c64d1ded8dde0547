#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <chrono>
#include <string>

#include "base/fork_safe_mutex.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

class Output {
 public:
  void write(spdlog::level::level_enum level, std::string_view name,
             std::string_view message) noexcept try {
    const auto now = Clock::now();
    Lock lock(mutex_);
    allowance_ = std::min(burst, allowance_ + (now - refilled_) / interval);
    refilled_ = now;
    if (allowance_ < 1) {
      ++dropped_;
      return;
    }
    allowance_ -= 1;
    const std::uint64_t dropped = std::exchange(dropped_, 0);
    lock.unlock();
    // Made for each line, so that writing needs no lock. It is not registered with spdlog, so the
    // host's loggers and settings are untouched.
    spdlog::logger logger("memplan", std::make_shared<spdlog::sinks::stderr_sink_st>());
    if (dropped > 0) logger.log(level, "{}: {} messages were dropped before this", name, dropped);
    logger.log(level, "{}: {}", name, message);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to say so.
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Enough lines for a warm-up, and too few after it to fill a disk.
  static constexpr double burst = 50;
  static constexpr std::chrono::duration<double> interval{10};

  ForkSafeMutex mutex_;
  double allowance_ = burst;
  Clock::time_point refilled_ = Clock::now();
  std::uint64_t dropped_ = 0;
};

Output& output() {
  static Output& output = *new Output;  // Never destroyed: runs can end during exit.
  return output;
}

// Made at load, so that no fork() can catch another thread inside its initialisation.
[[maybe_unused]] const Output& output_at_load = output();

}  // namespace

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte == 127; }, '?');
  // A terminal takes U+0080 to U+009F for controls too.
  for (std::size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '\xc2' && (text[at + 1] & 0xe0) == 0x80) text.replace(at, 2, "?");
  }
  return text;
}

Log::Log(const Options& options) : name_(printable(name_in(options))) {
  const std::string& level = options.log_level;
  if (level == "info") {
    level_ = Level::info;
  } else if (level == "warn") {
    level_ = Level::warn;
  } else if (level == "off") {
    level_ = Level::off;
  } else {
    throw Error("log_level is '" + level + "', but must be info, warn or off");
  }
}

void Log::info(std::string_view message) const noexcept {
  if (level_ <= Level::info) output().write(spdlog::level::info, name_, message);
}

void Log::warn(std::string_view message) const noexcept {
  if (level_ <= Level::warn) output().write(spdlog::level::warn, name_, message);
}

}  // namespace memplan::detail
