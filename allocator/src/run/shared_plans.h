#pragma once

#include <atomic>
#include <filesystem>
#include <optional>

#include "memplan/files.h"

namespace memplan::detail {

/// One model's file in its service's folder, through which the workers share their plans and what
/// they have learned of requests. It is only ever a help: a file that is missing or damaged teaches
/// nothing, and what it teaches is checked as any loaded plan is. Thread-safe.
class SharedPlans {
 public:
  /// `label` names the model in every worker.
  explicit SharedPlans(const std::string& label);

  /// What others have written since the last call, if anything.
  std::optional<PlanFile> read_if_new(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder, const PlanFile& content);

  /// Counts something that was learned. True if the file is now worth writing: at first for each
  /// lesson, and then ever more seldom. write() must follow.
  bool note_lesson();

 private:
  std::string name_;
  // Relaxed: they publish no data.
  std::atomic<std::int64_t> seen_time_{0};
  std::atomic<std::uint64_t> lessons_{0};
  std::atomic<std::uint64_t> lessons_written_{0};
  std::atomic<bool> is_writing_{false};
};

}  // namespace memplan::detail
