#include "spill/spill.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/host_pause.h"
#include "memplan/error.h"

namespace memplan::detail {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

constexpr std::uint64_t chunk_bytes = CachedChunks::chunk_bytes;
// So that a write to a tensor which has died meanwhile ends soon.
constexpr std::uint64_t max_write_bytes = 64 << 20;
// No thread dirties more than a few chunks in this time.
constexpr Seconds look_interval{0.005};
constexpr std::uint64_t copy_bytes = 16 << 20;

}  // namespace

std::filesystem::path choose_spill_folder(const std::string& given, System& system) {
  std::string tried;
  for (const auto& folder :
       given.empty() ? system.disk_places() : std::vector{std::filesystem::absolute(given)}) {
    const bool is_in_memory = system.is_in_memory(folder);
    if (std::byte* const probe = is_in_memory ? nullptr : system.map_file(folder, chunk_bytes)) {
      system.unmap_file(probe, chunk_bytes);
      return std::filesystem::absolute(folder);
    }
    const std::string cause = is_in_memory ? "it is in memory" : std::strerror(errno);
    tried += (tried.empty() ? "" : ", ") + folder.string() + " (" + cause + ")";
  }
  throw Error("spill cannot keep files in " + tried +
              ". Set spill_folder to a folder on a disk that this user can write to. In a "
              "container, mount a volume there, such as an emptyDir that is not of medium Memory");
}

Spill::Spill(System& system)
    : system_(system),
      thread_(
          std::in_place, system,
          [this] {
            evict();
            return has_blocks() ? look_interval : Seconds::max();
          },
          nullptr),
      mutex_(this, [this] { take_copies_in_child(); }) {
  mutex_.before = [this] { copy_for_child(); };
  mutex_.in_parent = [this] {
    for (auto& [start, block] : blocks_) {
      if (block.copy != nullptr) system_.unmap_file(std::exchange(block.copy, nullptr), block.size);
    }
  };
}

// ---- Blocks ----

void* Spill::allocate(const std::filesystem::path& folder, std::uint64_t size,
                      int& cause) noexcept {
  const HostPause pause;
  thread_->start();
  // Nothing can slow an operator down, but the next one waits until the disk has caught up.
  const std::atomic<std::uint32_t> never{0};
  while (cached_bytes() > cache_budget.load(relaxed) && !evict())
    system_.sleep(never, 0, look_interval / 4);

  size = file_bytes(size);
  Lock lock(mutex_);
  const bool is_first = blocks_.empty();
  write_error_ = is_first ? 0 : write_error_;
  std::byte* start = nullptr;
  try {
    const ForkSafeMutex::UnlockedOperation mapping(mutex_);
    if (cause = write_error_; cause == 0) {
      const Unlocked unlocked(lock);
      start = system_.map_file(folder, size);
      cause = start == nullptr ? errno : 0;
    }
    if (start != nullptr) blocks_.emplace(start, Block{size, folder, CachedChunks(size)});
  } catch (const std::bad_alloc&) {
    if (start != nullptr) system_.unmap_file(std::exchange(start, nullptr), size);
    cause = ENOMEM;
  }
  lock.unlock();
  if (start == nullptr) {
    bytes.fetch_sub(size, relaxed);
    return nullptr;
  }
  if (is_first) thread_->wake();
  return start + guard_bytes;
}

bool Spill::contains(const void* pointer) {
  if (!may_contain(pointer)) return false;
  const std::lock_guard guard(mutex_);
  return blocks_.contains(static_cast<const std::byte*>(pointer) - guard_bytes);
}

bool Spill::free(void* pointer) noexcept {
  if (!may_contain(pointer)) return false;
  Lock lock(mutex_);
  const auto block = blocks_.find(static_cast<std::byte*>(pointer) - guard_bytes);
  if (block == blocks_.end()) return false;
  block->second.is_dead = true;
  // The disk's room must be free when this returns. The wait is one write at most.
  const std::atomic<std::uint32_t> never{0};
  while (pinned_ == &block->second) {
    const Unlocked unlocked(lock);
    system_.sleep(never, 0, look_interval / 16);
  }
  const ForkSafeMutex::UnlockedOperation unmapping(mutex_);
  const auto removed = blocks_.extract(block);
  const Unlocked unlocked(lock);
  system_.unmap_file(removed.key(), removed.mapped().size);
  bytes.fetch_sub(removed.mapped().size, relaxed);
  return true;
}

// ---- The cache ----

// It takes microseconds, where a survey takes milliseconds for each GiB.
std::uint64_t Spill::cached_bytes() const {
  const auto in_files = static_cast<std::int64_t>(system_.resident_bytes()) -
                        static_cast<std::int64_t>(system_.anonymous_bytes());
  return std::clamp<std::int64_t>(in_files - other_file_bytes_.load(relaxed), 0,
                                  static_cast<std::int64_t>(bytes.load(relaxed)));
}

void Spill::with_pinned(Lock& lock, Block& block, const std::function<void()>& work) {
  if (block.is_dead) return;
  pinned_ = &block;
  {
    const Unlocked unlocked(lock);
    work();
  }
  pinned_ = nullptr;
}

void Spill::write_out_oldest(Lock& lock, std::uint64_t bytes_to_keep) {
  struct Cached {
    std::uint64_t grown_at;
    std::byte* at;
    std::uint64_t bytes;
  };
  std::vector<Cached> all;
  std::uint64_t total = 0;
  ++surveys_;
  for (auto& entry : blocks_) {
    Block& block = entry.second;
    all.reserve(all.size() + block.cache.chunks().size());
    with_pinned(lock, block, [&] {
      const bool read_ahead = block.cache.reads_ahead();
      block.cache.survey(surveys_, [&](std::uint64_t offset, std::uint64_t size) {
        return size - system_.unwritten_bytes(entry.first + offset, size);
      });
      if (block.cache.reads_ahead() != read_ahead)
        system_.set_read_ahead(entry.first, block.size, !read_ahead);
      for (std::byte* at = entry.first;
           const auto [cached, grown_at, has_head] : block.cache.chunks()) {
        if (cached > 0) all.push_back({grown_at, at, cached});
        total += cached;
        at += chunk_bytes;
      }
    });
  }
  other_file_bytes_.store(
      static_cast<std::int64_t>(system_.resident_bytes() - system_.anonymous_bytes() - total),
      relaxed);
  std::ranges::stable_sort(all, {}, &Cached::grown_at);
  std::size_t oldest = 0;
  while (total > bytes_to_keep) total -= all[oldest++].bytes;
  all.resize(oldest);
  std::ranges::sort(all, {}, &Cached::at);
  for (auto next = all.begin(); next != all.end();) {
    std::byte* const at = next++->at;
    // Its block may have gone, and another may have come in its place.
    auto found = blocks_.upper_bound(at);
    if (found == blocks_.begin() || at >= std::prev(found)->first + std::prev(found)->second.size)
      continue;
    const std::uint64_t left = (--found)->first + found->second.size - at;
    std::uint64_t size = chunk_bytes;
    for (; size < std::min(left, max_write_bytes) && next != all.end() && next->at == at + size;
         ++next)
      size += chunk_bytes;
    int cause = 0;
    with_pinned(lock, found->second, [&] { cause = system_.write_out(at, std::min(size, left)); });
    write_error_ = std::max(write_error_, cause);
  }
}

bool Spill::evict() noexcept {
  const std::uint64_t budget = cache_budget.load(relaxed);
  if (!has_blocks() || cached_bytes() <= budget - budget / 4) return true;
  Lock lock(mutex_);
  if (std::exchange(is_evicting_, true)) return false;
  try {
    write_out_oldest(lock, budget / 2);
  } catch (const std::bad_alloc&) {
    pinned_ = nullptr;
  }
  is_evicting_ = false;
  return true;
}

// ---- fork() ----

// The parent goes on as soon as fork() returns, so the copies must be made before. Where the disk
// has no room, they are made in memory.
void Spill::copy_for_child() {
  for (auto& [start, block] : blocks_) {
    if (block.is_dead) continue;
    block.copy = system_.map_file(block.folder, block.size);
    if (block.copy == nullptr) block.copy = system_.map_file({}, block.size);
    for (std::uint64_t done = 0; block.copy != nullptr && done < block.size; done += copy_bytes) {
      const std::uint64_t size = std::min(copy_bytes, block.size - done);
      std::memcpy(block.copy + done, start + done, size);
      for (std::byte* const each : {start, block.copy}) system_.write_out(each + done, size);
    }
  }
}

// A block with no copy becomes inaccessible: a crash is better than the parent's bytes.
void Spill::take_copies_in_child() {
  pinned_ = nullptr;
  is_evicting_ = false;
  std::erase_if(blocks_, [&](const auto& entry) {
    if (entry.second.is_dead) system_.unmap_file(entry.first, entry.second.size);
    return entry.second.is_dead;
  });
  std::uint64_t total = 0;
  for (auto& [start, block] : blocks_) {
    system_.replace_file(start, std::exchange(block.copy, nullptr), block.size);
    total += block.size;
  }
  bytes.store(total, relaxed);
}

}  // namespace memplan::detail
