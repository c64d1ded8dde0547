#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "admission/gate.h"
#include "observe/kernel_needs.h"
#include "observe/process_findings.h"
#include "observe/report.h"

namespace memplan::detail {

/// The live models of a process, and its report. A thread of its own posts that, so that it stays
/// true whatever the program's threads are doing. Thread-safe.
class ModelRegistry {
 public:
  class Entry {
   public:
    virtual ~Entry() = default;
    virtual ModelStatus status() const = 0;
    virtual KernelNeeds::Estimate kernels() const = 0;
  };

  /// Unless it `is_public`, it posts nothing.
  ModelRegistry(Pool& pool, Gate& gate, bool is_public);
  ~ModelRegistry() { thread_.reset(); }

  /// Takes a label that no live model has: the name, or else the name with "#2" and so on.
  std::string reserve(const std::string& name);
  void add(const std::string& label, const std::shared_ptr<Entry>& entry);
  void remove(const std::string& label);
  /// Once this returns, no report holds the model, so it ends with the last of its own runs.
  void let_go_of(const Entry& model) noexcept;
  std::size_t size() const;

  KernelNeeds::Estimate kernels() const;
  Report report() const;

  void start() noexcept {
    if (is_public_) thread_->start();
  }
  void post() noexcept;
  /// Posts, and ends the thread until start().
  void park();

  std::optional<std::uint64_t> before_first_run() const {
    const std::uint64_t bytes = bytes_before_first_run.load(std::memory_order_relaxed);
    return bytes > 0 ? std::optional(bytes) : std::nullopt;
  }

  Reports reports;
  std::atomic<std::uint64_t> bytes_before_first_run{
      0};  ///< Of any model. Relaxed: it stands alone.

 private:
  std::vector<std::shared_ptr<Entry>> entries() const;
  Seconds watch() noexcept;

  Pool& pool_;
  Gate& gate_;
  const bool is_public_;
  std::atomic<bool> has_warned_{false};  // Relaxed: it publishes no data.
  // Only the thread uses these two.
  std::vector<Finding> logged_;
  int swept_in_ = 0;

  // The mutex guards these.
  std::map<std::string, std::pair<const Entry*, std::weak_ptr<Entry>>> entries_;
  mutable int reports_under_way_ = 0;
  std::array<Growth, 2> growths_{Growth(Seconds(1)), Growth(Seconds(120))};

  std::optional<BackgroundThread> thread_;  // Optional, so that it can stop before the mutex goes.
  mutable ForkSafeMutex mutex_{this, [this] { reports_under_way_ = 0; }};
};

}  // namespace memplan::detail
