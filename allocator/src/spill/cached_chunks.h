#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/range.h"

namespace memplan::detail {

/// Which parts of one spilled tensor are in the kernel's cache, and since when.
///
/// It also decides whether the kernel should read ahead. A sweep needs that. But where rows are
/// read at random, it fetches hundreds of pages for each that is used, and looks like a sweep. So
/// once a tensor has come in several times over, read-ahead is switched off. The pages that come in
/// then show which of the two it is.
class CachedChunks {
 public:
  static constexpr std::uint64_t chunk_bytes = 2 << 20;

  struct Chunk {
    std::uint64_t cached_bytes = 0;
    std::uint64_t grown_at = 0;  ///< The number of a survey.
    bool has_head = false;       ///< All of its first pages are cached.
  };

  explicit CachedChunks(std::uint64_t size)
      : size_(size), chunks_(round_up(size, chunk_bytes) / chunk_bytes), patience_(4 * size) {}

  /// `cached_in(offset, size)` gives the bytes of a range that are in the cache now.
  void survey(std::uint64_t number, const auto& cached_in) {
    for (std::uint64_t offset = 0; Chunk& chunk : chunks_) {
      const std::uint64_t size = std::min(chunk_bytes, size_ - offset);
      const std::uint64_t cached = cached_in(offset, size);
      const std::uint64_t head = std::min(head_bytes, size);
      const bool has_head = !reads_ahead() && cached >= head && cached_in(offset, head) == head;
      if (cached > chunk.cached_bytes) chunk.grown_at = number;
      growth_ += less(cached, std::exchange(chunk.cached_bytes, cached));
      if (!std::exchange(chunk.has_head, has_head) && has_head) ++new_heads_;
      offset += size;
    }
    if (growth_ < (reads_ahead() ? patience_ : bytes_judged)) return;
    // A sweep passes one head for each chunk. The first sample may still have been read ahead.
    if (samples_++ > 1 && new_heads_ * chunk_bytes >= growth_ / 2) {
      samples_ = 0;
      patience_ *= 2;
    }
    growth_ = new_heads_ = 0;
  }

  const std::vector<Chunk>& chunks() const { return chunks_; }
  bool reads_ahead() const { return samples_ == 0; }

 private:
  static constexpr std::uint64_t head_bytes = 128 << 10;
  static constexpr std::uint64_t bytes_judged = 4 * chunk_bytes;

  std::uint64_t size_;
  std::vector<Chunk> chunks_;
  std::uint64_t patience_;  // This much comes in before read-ahead is switched off.
  std::uint64_t samples_ = 0;
  // These two are of the present sample.
  std::uint64_t growth_ = 0;
  std::uint64_t new_heads_ = 0;
};

}  // namespace memplan::detail
