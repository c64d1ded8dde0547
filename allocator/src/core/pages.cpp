#include "core/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <new>

#include "core/scrub.h"

namespace memplan::detail {
namespace {

constexpr std::uint64_t huge_page_bytes = 2 << 20;

int page_shift() {
  static const int shift = std::countr_zero(static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)));
  return shift;
}

// Kernels of QNNPACK and XNNPACK read a few bytes around a tensor, so a page that no block uses
// stays mapped at each end.
std::uint64_t margin() {
  return std::uint64_t{1} << page_shift();
}

std::size_t page_below(std::uint64_t offset) {
  return offset >> page_shift();
}

std::size_t page_above(std::uint64_t offset) {
  return page_below(offset + (std::uint64_t{1} << page_shift()) - 1);
}

Range huge_pages_around(Range range) {
  return {range.begin - range.begin % huge_page_bytes, round_up(range.end, huge_page_bytes)};
}

void* map(void* address, std::uint64_t size, int flags = 0) {
  return mmap(address, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

// The address is a hint, never MAP_FIXED, so nothing that is already mapped can be replaced.
bool map_at(std::uintptr_t address, std::uint64_t size) {
  void* const wanted = reinterpret_cast<void*>(address);
  void* const got = map(wanted, size);
  if (got == MAP_FAILED) return false;
  if (got != wanted) {
    munmap(got, size);
    return false;
  }

  mark_unused(got, size);
  return true;
}

}  // namespace

// The kernel places mappings downwards, so a base far below its next choice has room to grow.
bool Pages::map_first(std::uint64_t size) {
  void* const probe = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) return false;
  munmap(probe, 1);
  const auto next_choice = reinterpret_cast<std::uintptr_t>(probe);
  const std::uintptr_t room = std::min<std::uintptr_t>(next_choice / 8, std::uintptr_t{1} << 39);
  for (std::uintptr_t attempt = 1; attempt <= 4; ++attempt) {
    const std::uintptr_t base = round_up(next_choice - attempt * room, huge_page_bytes);
    if (map_at(base - margin(), size + 2 * margin())) {
      base_.store(base, std::memory_order_relaxed);
      return true;
    }
  }
  return false;
}

// The first page of the range stays, as the new margin.
void Pages::unmap(Range end) const {
  mark_live(at(end.begin + margin()), end.size());
  munmap(at(end.begin + margin()), end.size());
  // Mapped afresh, or its page table and its advice would keep a later huge page from forming.
  map(at(end.begin), margin(), MAP_FIXED);
}

bool Pages::resize(std::uint64_t size) noexcept {
  const std::uint64_t before = mapped_bytes();
  const std::uint64_t after = round_up(size, huge_page_bytes);
  if (after < before) {
    discard(page_below(after), states_.size());
    states_.resize(page_below(after));
    // Lowered first: the addresses may belong to someone else as soon as they are unmapped.
    mapped_.store(after, std::memory_order_release);
    unmap({after, before});
  } else if (after > before) {
    // The base never moves once chosen: contains() reads it without a lock.
    const std::uintptr_t base = base_.load(std::memory_order_relaxed);
    if (!(base == 0 ? map_first(after) : map_at(base + before + margin(), after - before))) {
      return false;
    }
    try {
      states_.resize(page_below(after), State::absent);
    } catch (const std::bad_alloc&) {
      unmap({before, after});
      return false;
    }
    mapped_.store(after, std::memory_order_release);
  }
  return true;
}

void Pages::advise(Range range, int advice) const {
  if (range.begin < range.end) madvise(at(range.begin), range.size(), advice);
}

bool Pages::is_mostly_resident(std::uint64_t huge_page) const {
  const State* const first = states_.data() + page_below(huge_page);
  const auto pages = static_cast<std::ptrdiff_t>(page_below(huge_page_bytes));
  return std::count(first, first + pages, State::absent) <= pages / 4;
}

// A huge page is resident as a whole, so one that is largely unused would cost memory.
void Pages::ask_for_huge_pages(Range range) const {
  Range huge = huge_pages_around(range);
  if (!is_mostly_resident(huge.end - huge_page_bytes)) huge.end -= huge_page_bytes;
  if (!is_mostly_resident(huge.begin)) huge.begin += huge_page_bytes;
  advise(huge, MADV_HUGEPAGE);
}

void Pages::touch(Range range) noexcept {
  State* const first = states_.data() + page_below(range.begin);
  State* const end = states_.data() + page_above(range.end);
  const auto size = static_cast<std::size_t>(end - first);
  const bool grows =
      size > 0 && std::memchr(first, static_cast<int>(State::absent), size) != nullptr;
  if (grows) resident_bytes_ += std::count(first, end, State::absent) << page_shift();
  std::fill(first, end, State::fresh);
  if (grows) ask_for_huge_pages(range);
}

void Pages::discard(std::size_t first_page, std::size_t end_page) {
  if (first_page >= end_page) return;
  State* const first = states_.data() + first_page;
  State* const end = states_.data() + end_page;
  const std::uint64_t resident = end - first - std::count(first, end, State::absent);
  if (resident == 0) return;
  const Range range{first_page << page_shift(), end_page << page_shift()};
  // Otherwise the kernel would in time fill a huge page again around each slice that stays.
  advise(huge_pages_around(range), MADV_NOHUGEPAGE);
  advise(range, MADV_DONTNEED);
  std::fill(first, end, State::absent);
  resident_bytes_ -= resident << page_shift();
}

void Pages::give_back(Range free, std::uint64_t keep) noexcept {
  if (resident_bytes_ <= keep) return;
  std::size_t excess = page_above(resident_bytes_ - keep);
  const std::size_t lowest = page_above(free.begin);
  const std::size_t end = page_below(free.end);
  std::size_t first = end;
  for (; first > lowest && excess > 0; --first) {
    if (states_[first - 1] != State::absent) --excess;
  }
  discard(first, end);
}

void Pages::age(Range free) noexcept {
  const std::size_t end = page_below(free.end);
  std::size_t first_stale = page_above(free.begin);
  for (std::size_t page = first_stale; page < end; ++page) {
    if (states_[page] != State::fresh) continue;
    discard(first_stale, page);
    states_[page] = State::stale;
    first_stale = page + 1;
  }
  discard(first_stale, end);
}

}  // namespace memplan::detail
