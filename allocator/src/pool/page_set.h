#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "base/range.h"

namespace memplan::detail {

/// A set of page numbers, one bit each. Only reserve() uses the heap.
class PageSet {
 public:
  static constexpr std::uint64_t word_bits = 64;

  /// Makes room for the pages below `end`. The others are never in the set.
  void reserve(std::uint64_t end) {
    words_.resize(std::max<std::size_t>(words_.size(), round_up(end, word_bits) / word_bits));
  }

  std::uint64_t size() const { return size_; }
  std::uint64_t word(std::uint64_t index) const {
    return index < words_.size() ? words_[index] : 0;
  }
  bool contains(std::uint64_t page) const {
    return (word(page / word_bits) >> page % word_bits & 1) != 0;
  }

  std::uint64_t count(Range pages) const {
    std::uint64_t count = 0;
    for_each_word(pages,
                  [&](auto index, auto mask) { count += std::popcount(word(index) & mask); });
    return count;
  }

  bool contains_all(Range pages) const {
    std::uint64_t missing = 0;
    for_each_word(pages, [&](auto index, auto mask) { missing |= ~word(index) & mask; });
    return missing == 0;
  }

  void insert(Range pages) {
    for_each_word(pages, [&](auto index, auto mask) {
      if (const std::uint64_t added = ~words_[index] & mask) size_ += std::popcount(added);
      words_[index] |= mask;
    });
  }

  void erase(Range pages) {
    size_ -= count(pages);
    for_each_word(pages, [&](auto index, auto mask) { words_[index] &= ~mask; });
  }

  void clear() { erase({0, words_.size() * word_bits}); }

  /// The highest run of consecutive members within `pages`, or an empty range.
  Range last_run(Range pages) const {
    return last_run_of(pages, [this](std::uint64_t index) { return word(index); });
  }

  /// The same for any combination of sets: `word_at` gives its words.
  template <class WordAt>
  static Range last_run_of(Range pages, WordAt word_at) {
    const std::uint64_t end = end_of_last(pages, word_at);
    return {end_of_last({pages.begin, end}, [&](auto index) { return ~word_at(index); }), end};
  }

 private:
  static std::uint64_t mask_of(Range pages, std::uint64_t index) {
    const std::uint64_t first = index * word_bits;
    const std::uint64_t all = ~std::uint64_t{0};
    return (pages.begin > first ? all << (pages.begin - first) : all) &
           (pages.end < first + word_bits ? ~(all << (pages.end - first)) : all);
  }

  // The words between the first and the last get a constant mask, so that the loop is tight.
  template <class Visit>
  static void for_each_word(Range pages, Visit visit) {
    if (pages.empty()) return;
    const std::uint64_t first = pages.begin / word_bits;
    const std::uint64_t last = (pages.end - 1) / word_bits;
    visit(first, mask_of(pages, first));
    if (last == first) return;
    for (std::uint64_t index = first + 1; index < last; ++index) visit(index, ~std::uint64_t{0});
    visit(last, mask_of(pages, last));
  }

  // One past the highest page whose bit is set, or pages.begin.
  template <class WordAt>
  static std::uint64_t end_of_last(Range pages, WordAt word_at) {
    for (std::uint64_t end = pages.end; end > pages.begin; end = round_down(end - 1, word_bits)) {
      const std::uint64_t index = (end - 1) / word_bits;
      if (const std::uint64_t bits = word_at(index) & mask_of(pages, index)) {
        return index * word_bits + std::bit_width(bits);
      }
    }
    return pages.begin;
  }

  std::vector<std::uint64_t> words_;
  std::uint64_t size_ = 0;
};

}  // namespace memplan::detail
