#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "base/background_thread.h"
#include "spill/cached_chunks.h"

namespace memplan::detail {

/// The folder that is given, or else the first usual one that is on a disk. Throws Error, with the
/// cure, if no tensor could be kept there.
std::filesystem::path choose_spill_folder(const std::string& given, System& system);

/// Tensors that are backed by files: one without a name for each, which goes with its mapping, and
/// takes its unwritten pages with it. A thread keeps the cached pages within a budget, by writing
/// out those that came in first. A child of fork() gets copies. Thread-safe.
class Spill {
 public:
  explicit Spill(System& system);
  ~Spill() { thread_.reset(); }

  /// What a tensor takes on the disk.
  std::uint64_t file_bytes(std::uint64_t size) const {
    return round_up(size + 2 * guard_bytes, system_.page_bytes());
  }
  /// The block is all zeros. The caller has added its file_bytes() to `bytes`, where they stay
  /// until it is freed. After a failure they are gone, the result is null, and `cause` is an errno.
  void* allocate(const std::filesystem::path& folder, std::uint64_t size, int& cause) noexcept;
  bool contains(const void* pointer);
  bool has_blocks() const { return bytes.load(std::memory_order_relaxed) > 0; }
  /// False if it is no block of these.
  bool free(void* pointer) noexcept;

  /// Brings the cached pages within the budget. False if another thread is at it.
  bool evict() noexcept;
  void park() {
    if (!has_blocks()) thread_->park();
  }

  // Relaxed: whatever passes a tensor on publishes it.
  std::atomic<std::uint64_t> bytes{0};
  std::atomic<std::uint64_t> cache_budget{0};

 private:
  // Some kernels read a little beyond a tensor.
  static constexpr std::uint64_t guard_bytes = 64;

  struct Block {
    std::uint64_t size = 0;
    std::filesystem::path folder;
    CachedChunks cache;         // Only the thread that evicts uses it.
    std::byte* copy = nullptr;  // During fork().
    bool is_dead = false;       // Its free waits until it is not pinned.
  };

  bool may_contain(const void* pointer) const {
    return has_blocks() && reinterpret_cast<std::uintptr_t>(pointer) % 4096 == guard_bytes;
  }
  std::uint64_t cached_bytes() const;
  void with_pinned(Lock& lock, Block& block, const std::function<void()>& work);
  void write_out_oldest(Lock& lock, std::uint64_t bytes_to_keep);
  void copy_for_child();
  void take_copies_in_child();

  System& system_;
  // The mapped files that are not spilled, as of the latest survey. Relaxed: it is an estimate.
  std::atomic<std::int64_t> other_file_bytes_{0};

  // The mutex guards these.
  std::map<std::byte*, Block, std::less<>> blocks_;
  const Block* pinned_ = nullptr;
  bool is_evicting_ = false;
  std::uint64_t surveys_ = 0;
  int write_error_ = 0;  // It refuses new blocks until the old ones have gone.

  std::optional<BackgroundThread> thread_;  // Optional, so that it can stop before the mutex goes.
  ForkSafeMutex mutex_;
};

}  // namespace memplan::detail
