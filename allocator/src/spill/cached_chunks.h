#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/range.h"

namespace memplan::detail {

/// Which parts of one spilled tensor are in the kernel's cache, and since when. From the order in
/// which they come in, it tells whether the tensor is swept, or read at random. Then reading ahead
/// would fetch a hundred pages for each that is used.
class CachedChunks {
 public:
  static constexpr std::uint64_t chunk_bytes = 2 << 20;

  struct Chunk {
    std::uint64_t cached_bytes = 0;
    std::uint64_t grown_at = 0;  ///< The number of a survey.
  };

  explicit CachedChunks(std::uint64_t size)
      : size_(size), chunks_(round_up(size, chunk_bytes) / chunk_bytes) {}

  /// `cached_in(offset, size)` gives the bytes of a range that are in the cache now.
  void survey(std::uint64_t number, const auto& cached_in) {
    bool is_swept = false;
    bool below_is_cached = false;  // Now, or at the last survey.
    for (std::size_t index = 0; index < chunks_.size(); ++index) {
      const std::uint64_t offset = index * chunk_bytes;
      const std::uint64_t cached = cached_in(offset, std::min(chunk_bytes, size_ - offset));
      const std::uint64_t before = std::exchange(chunks_[index].cached_bytes, cached);
      const bool above_was_cached =
          index + 1 < chunks_.size() && chunks_[index + 1].cached_bytes > 0;
      if (cached > before) chunks_[index].grown_at = number;
      if (cached > 0 && before == 0 && !below_is_cached && !above_was_cached) ++jumps_;
      is_swept |= cached == chunk_bytes && before < chunk_bytes / 2;
      below_is_cached = cached > 0 || before > 0;
    }
    if (is_read_at_random() && is_swept) jumps_ = 0;
  }

  const std::vector<Chunk>& chunks() const { return chunks_; }
  /// A sweep jumps once for each thread and channel. Without read-ahead, only one fills a chunk.
  bool is_read_at_random() const { return jumps_ > std::max<std::size_t>(chunks_.size(), 256); }

 private:
  std::uint64_t size_;
  std::vector<Chunk> chunks_;
  std::uint64_t jumps_ = 0;  // Chunks that came in with no cached one beside them.
};

}  // namespace memplan::detail
