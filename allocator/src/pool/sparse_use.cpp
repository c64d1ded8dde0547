#include "pool/sparse_use.h"

#include <utility>

#include "base/hash.h"

namespace memplan::detail {
namespace {

// From this size glibc always unmaps, so giving the pages back costs no more than it does.
constexpr std::uint64_t min_sparse_block_bytes = 32 << 20;

// A block that was written in the same places this often in a row keeps its pages. From then on it
// is examined once in as many times. If the writes move after all, it holds the old pages as well
// as the new until then.
constexpr std::uint64_t repeats_to_trust = 8;

}  // namespace

SparseUse::Verdict SparseUse::judge(Lock& lock, Range block, bool was_lease) noexcept {
  if (block.size() < min_sparse_block_bytes) return Verdict::keep;
  // Without a plan, the next request may put a sparse block where a dense one was.
  const Verdict if_dense = is_seen() && !was_lease ? Verdict::give_back_block : Verdict::keep;
  const Range chunks = space_.chunks_within(space_.pages_around(block));
  if (2 * huge_pages_.dense_chunks_in(chunks) >= chunks.size()) return if_dense;

  if (block == last_block_ && repeats_ >= repeats_to_trust) {
    ++repeats_;
    if (repeats_ % repeats_to_trust != 0) return Verdict::keep;
  }

  const std::uint64_t half = chunks.size() * huge_page_bytes / 2;
  std::uint64_t written = 0;
  std::uint64_t pattern = 0;
  lock.unlock();
  for (std::uint64_t chunk = chunks.begin; chunk < chunks.end && written < half; ++chunk) {
    const std::uint64_t bytes = space_.system().written_bytes(space_.at(chunk * huge_page_bytes));
    written += bytes;
    mix(pattern, bytes);
  }
  lock.lock();
  if (written >= half) return if_dense;

  const bool was_seen = is_seen();
  sweeps_since_seen_ = 0;
  const bool is_in_same_place = std::exchange(last_block_, block) == block;
  const bool is_repeat =
      std::exchange(last_pattern_, pattern) == pattern && (was_lease || is_in_same_place);
  repeats_ = is_repeat ? repeats_ + 1 : 0;
  if (repeats_ >= repeats_to_trust) return Verdict::keep;
  return was_lease || was_seen ? Verdict::give_back_block : Verdict::give_back_all;
}

}  // namespace memplan::detail
