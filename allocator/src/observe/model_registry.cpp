#include "observe/model_registry.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "observe/findings.h"

namespace memplan::detail {
namespace {

constexpr Seconds post_interval{0.5};

}  // namespace

ModelRegistry::ModelRegistry(Pool& pool, Gate& gate, bool is_public)
    : reports(pool.system()),
      pool_(pool),
      gate_(gate),
      is_public_(is_public),
      thread_(std::in_place, pool.system(), [this] { return watch(); }, nullptr) {}

std::string ModelRegistry::reserve(const std::string& name) {
  const std::lock_guard guard(mutex_);
  std::string label = name;
  for (int copy = 2; !entries_.try_emplace(label).second; ++copy) {
    label = name + '#' + std::to_string(copy);
  }
  return label;
}

void ModelRegistry::add(const std::string& label, const std::shared_ptr<Entry>& entry) {
  Lock lock(mutex_);
  entries_.at(label) = {entry.get(), entry};
  lock.unlock();
  start();  // Only now, so that the first report has the model.
}

void ModelRegistry::let_go_of(const Entry& model) noexcept {
  Lock lock(mutex_);
  for (auto& [label, entry] : entries_) {
    if (entry.first == &model) entry.second.reset();
  }
  while (reports_under_way_ > 0) {
    const Unlocked unlocked(lock);
    std::this_thread::yield();
  }
}

std::size_t ModelRegistry::size() const {
  const std::lock_guard guard(mutex_);
  return entries_.size();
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
    if (auto held = entry.second.lock()) live.push_back(std::move(held));
  }
  return live;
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

Report ModelRegistry::report() const {
  Report report{.pid = getpid(),
                .program = program_invocation_short_name,
                .exec_folder = exec_folder_of_process(),
                .metrics_folder = metrics_folder_of_process(),
                .posted_at = pool_.system().now().count(),
                .anonymous_bytes = pool_.system().anonymous_bytes(),
                .scene = gate_.scene()};
  const auto count = [this](int change) {
    const std::lock_guard guard(mutex_);
    reports_under_way_ += change;
  };
  count(+1);
  try {
    for (const auto& entry : entries()) report.models.push_back(entry->status());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it lacks some models.
  }
  count(-1);
  const std::lock_guard guard(mutex_);
  const auto* const growth = std::ranges::find_if(growths_, &Growth::bytes);
  report.findings = findings_of_process(report.scene, growth != growths_.end() ? growth : nullptr);
  return report;
}

void ModelRegistry::post() noexcept try {
  try {
    if (is_public_) reports.post(report());
  } catch (const Error& error) {
    if (!has_warned_.exchange(true, std::memory_order_relaxed))
      gate_.log().info(std::string("memplan status cannot see this process: ") + error.what());
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last report stays up.
}

void ModelRegistry::park() {
  if (thread_->park()) post();
}

// Each stall, and each time that the limit is passed, gets one line.
Seconds ModelRegistry::watch() noexcept try {
  const Report now = report();
  std::uint64_t requests = now.scene.requests.empty() ? 0 : now.scene.requests.back().number;
  for (const ModelStatus& model : now.models) requests += model.stats.runs;
  const std::uint64_t outside =
      less(now.anonymous_bytes + pool_.unwritten_bytes(), pool_.usage().resident_bytes);
  Lock lock(mutex_);
  for (Growth& growth : growths_)
    growth.note(outside + now.scene.kept_bytes, requests, Seconds(now.posted_at));
  lock.unlock();
  for (const Finding& finding : now.findings) {
    const bool is_urgent = finding.kind == "stalled" || finding.kind == "over_limit";
    if (is_urgent && std::ranges::count(logged_, finding.kind, &Finding::kind) == 0)
      gate_.log().warn(in_one_line(finding));
  }
  logged_ = now.findings;
  // Without this, the files of workers that have been recycled would pile up.
  if (std::exchange(swept_in_, now.pid) != now.pid) reports.collect();
  reports.post(now);
  return post_interval;
} catch (const std::exception&) {
  post();  // It says why.
  return post_interval;
}

}  // namespace memplan::detail
