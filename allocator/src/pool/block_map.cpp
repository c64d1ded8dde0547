#include "pool/block_map.h"

#include <memory>
#include <new>

namespace memplan::detail {

BlockMap::~BlockMap() {
  unvisited_.clear();
  free_blocks_.clear();
  blocks_.clear_and_dispose(std::default_delete<Block>());
}

Block* BlockMap::take(Range range) noexcept {
  Block* block = find(range.begin);
  if (block != nullptr) {
    unlist(*block);
    block->free = false;
  } else {
    block = new (std::nothrow) Block{.range = {end(), range.end}};
    if (block == nullptr) return nullptr;
    blocks_.push_back(*block);
  }
  used_bytes_.store(used_bytes() + block->range.size(), std::memory_order_relaxed);
  if (block->range.end > range.end) {
    Block* const above = split(*block, range.end);
    free(above != nullptr ? *above : *block);
    if (above == nullptr) return nullptr;
  }
  if (block->range.begin == range.begin) return block;
  Block* const wanted = split(*block, range.begin);
  free(*block);
  return wanted;
}

Block* BlockMap::split(Block& block, std::uint64_t offset) noexcept {
  auto* const upper = new (std::nothrow) Block{.range = {offset, block.range.end}};
  if (upper == nullptr) return nullptr;
  block.range.end = offset;
  blocks_.insert_before(std::next(blocks_.iterator_to(block)), *upper);
  return upper;
}

void BlockMap::unlist(Block& block) {
  free_blocks_.erase(free_blocks_.iterator_to(block));
  if (block.unvisited.is_linked()) unvisited_.erase(unvisited_.iterator_to(block));
}

void BlockMap::erase(Block& block) {
  if (block.free) unlist(block);
  blocks_.erase_and_dispose(blocks_.iterator_to(block), std::default_delete<Block>());
}

void BlockMap::free(Block& block) noexcept {
  used_bytes_.store(used_bytes() - block.range.size(), std::memory_order_relaxed);
  const auto place = blocks_.iterator_to(block);
  if (const auto above = std::next(place); above != blocks_.end() && above->free) {
    block.range.end = above->range.end;
    erase(*above);
  }
  if (place != blocks_.begin() && std::prev(place)->free) {
    const std::uint64_t begin = std::prev(place)->range.begin;
    erase(*std::prev(place));
    block.range.begin = begin;
  }
  if (std::next(place) == blocks_.end()) {
    erase(block);
    return;
  }
  block.free = true;
  block.lease = nullptr;
  free_blocks_.insert(block);
  unvisited_.insert(block);
}

bool BlockMap::check_invariants() const {
  std::uint64_t offset = origin_;
  std::uint64_t used = 0;
  bool after_free = false;
  for (const Block& block : blocks_) {
    if (block.range.begin != offset || block.range.end <= offset) return false;
    if (block.free != block.by_size.is_linked() || (block.free && after_free)) return false;
    if (!block.free) used += block.range.size();
    offset = block.range.end;
    after_free = block.free;
  }
  return !after_free && used == used_bytes();
}

}  // namespace memplan::detail
