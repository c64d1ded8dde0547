#include "observe/model_registry.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Well below any interval between scrapes.
constexpr Seconds repost_interval{1};

}  // namespace

std::string ModelRegistry::reserve(const std::string& name) {
  const std::lock_guard guard(mutex_);
  std::string label = name;
  for (int copy = 2; !entries_.try_emplace(label).second; ++copy) {
    label = name + '#' + std::to_string(copy);
  }
  return label;
}

void ModelRegistry::add(const std::string& label, std::weak_ptr<Entry> entry,
                        bool has_stats_files) {
  if (has_stats_files) has_stats_files_.store(true, std::memory_order_relaxed);
  const std::lock_guard guard(mutex_);
  entries_.at(label) = std::move(entry);
}

void ModelRegistry::remove(const std::string& label) {
  const std::lock_guard guard(mutex_);
  entries_.erase(label);
}

// A model may end with the last of these, which must not happen under the lock.
std::vector<std::shared_ptr<ModelRegistry::Entry>> ModelRegistry::entries() const {
  std::vector<std::shared_ptr<Entry>> live;
  const std::lock_guard guard(mutex_);
  live.reserve(entries_.size());
  for (const auto& [label, entry] : entries_) {
    if (auto held = entry.lock()) live.push_back(std::move(held));
  }
  return live;
}

std::vector<ModelStatus> ModelRegistry::statuses() const {
  std::vector<ModelStatus> statuses;
  for (const auto& entry : entries()) statuses.push_back(entry->status());
  return statuses;
}

KernelNeeds::Estimate ModelRegistry::kernels() const {
  KernelNeeds::Estimate sum;
  for (const auto& entry : entries()) {
    const KernelNeeds::Estimate part = entry->kernels();
    sum.wanted = std::min(sum.wanted + part.wanted, KernelNeeds::full_cache);
    sum.least = std::min(sum.least + part.least, KernelNeeds::full_cache);
    sum.made += part.made;
    sum.repeating_share = std::max(sum.repeating_share, part.repeating_share);
  }
  return sum;
}

Seconds ModelRegistry::repost() noexcept {
  if (!has_stats_files_.load(std::memory_order_relaxed)) return Seconds::max();
  const Seconds now = system_.now();
  if (now < posted_at_ + repost_interval) return posted_at_ + repost_interval - now;
  posted_at_ = now;
  repost_now();
  return repost_interval;
}

void ModelRegistry::repost_now() noexcept try {
  for (const auto& entry : entries()) entry->repost();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last status stays up.
}

}  // namespace memplan::detail
