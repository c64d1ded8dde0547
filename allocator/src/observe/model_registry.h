#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "observe/kernel_needs.h"
#include "observe/model_status.h"

namespace memplan::detail {

/// The live models of a process. Thread-safe.
class ModelRegistry {
 public:
  class Entry {
   public:
    virtual ~Entry() = default;
    virtual ModelStatus status() const = 0;
    virtual KernelNeeds::Estimate kernels() const = 0;
    /// Brings its statistics files up to date with what changes between runs.
    virtual void repost() = 0;
  };

  explicit ModelRegistry(System& system) : system_(system) {}

  /// Takes a label that no live model has: the name, or else the name with "#2" and so on.
  std::string reserve(const std::string& name);
  void add(const std::string& label, std::weak_ptr<Entry> entry, bool has_stats_files);
  void remove(const std::string& label);

  std::vector<ModelStatus> statuses() const;
  KernelNeeds::Estimate kernels() const;

  /// Returns the time until it is due again.
  Seconds repost() noexcept;
  void repost_now() noexcept;

 private:
  std::vector<std::shared_ptr<Entry>> entries() const;

  System& system_;
  std::atomic<bool> has_stats_files_{false};  // Relaxed: it publishes no data.
  Seconds posted_at_ = Seconds::min();        // Only the background thread uses it.

  mutable ForkSafeMutex mutex_;  // Guards what follows.
  std::map<std::string, std::weak_ptr<Entry>> entries_;
};

}  // namespace memplan::detail
