#include "spill/cached_chunks.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace memplan::test {
namespace {

/// A file of 256 MiB, of which a cache holds an eighth. The oldest pages leave first.
class CachedFile {
 public:
  static constexpr std::uint64_t page_bytes = 4096;
  static constexpr std::uint64_t pages = 1 << 16;

  void read(std::uint64_t page) {
    if (is_cached_[page]) return;
    if (!chunks.reads_ahead()) ++single_reads;
    const std::uint64_t count = chunks.reads_ahead() ? 128 : 1;
    for (std::uint64_t next = page / count * count, end = next + count; next < end; ++next) {
      if (is_cached_[next]) continue;
      is_cached_[next] = true;
      order_.push_back(next);
      ++pages_read;
    }
    if (order_.size() < pages / 8) return;
    survey();
    for (; order_.size() > pages / 16; order_.pop_front()) is_cached_[order_.front()] = false;
  }

  detail::CachedChunks chunks{pages * page_bytes};
  std::uint64_t pages_read = 0;
  std::uint64_t single_reads = 0;

 private:
  void survey() {
    chunks.survey(++surveys_, [&](std::uint64_t offset, std::uint64_t size) {
      const auto first = is_cached_.begin() + static_cast<std::ptrdiff_t>(offset / page_bytes);
      return page_bytes * std::count(first, first + static_cast<int>(size / page_bytes), true);
    });
  }

  std::vector<bool> is_cached_ = std::vector<bool>(pages);
  std::deque<std::uint64_t> order_;
  std::uint64_t surveys_ = 0;
};

TEST(CachedChunks, RandomRowsCostAPageEachAndASweepAfterThemIsReadAhead) {
  CachedFile file;
  std::mt19937_64 random(1);
  for (std::uint64_t row = 0; row < 2 * CachedFile::pages; ++row)
    file.read(random() % CachedFile::pages);
  EXPECT_LT(file.pages_read, 10 * CachedFile::pages);
  file.single_reads = 0;
  for (std::uint64_t page = 0; page < CachedFile::pages; ++page) file.read(page);
  EXPECT_LT(file.single_reads, CachedFile::pages / 4);
}

TEST(CachedChunks, RepeatedSweepsOfManyChannelsAreNearlyAlwaysReadAhead) {
  for (const std::uint64_t channels : {1, 16}) {
    CachedFile file;
    for (std::uint64_t step = 0; step < 16 * CachedFile::pages; ++step)
      file.read((step % channels * (CachedFile::pages / channels) + step / channels) %
                CachedFile::pages);
    EXPECT_LT(file.single_reads, file.pages_read / 20) << channels;
  }
}

}  // namespace
}  // namespace memplan::test
