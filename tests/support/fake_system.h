#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/hash.h"
#include "base/range.h"
#include "base/system.h"
#include "pool/scrub.h"

namespace memplan::test {

/// A system with a clock that tests move, and calls that fail on demand. Its pages are real, so a
/// stray access faults, and it aborts on a call that names the wrong ones. Its atomics are relaxed,
/// so that it hides no race from ThreadSanitizer.
class FakeSystem final : public detail::System {
 public:
  enum Call : unsigned {
    maps = 1,
    unmaps = 2,
    discards = 4,
    fences = 8,
    threads = 16,
    moves = 32,
    files = 64,
    writes = 128,
    all = 255
  };
  static constexpr std::uint64_t room = std::uint64_t{4} << 30;

  FakeSystem()
      : reserved_(reserve(nullptr, room + detail::huge_page_bytes, 0)),
        base_(reinterpret_cast<std::byte*>(detail::round_up(
            reinterpret_cast<std::uintptr_t>(reserved_), detail::huge_page_bytes))) {}
  ~FakeSystem() override { munmap(reserved_, room + detail::huge_page_bytes); }

  /// Makes one in `one_in` of these calls fail. At first, only starting a thread does.
  void fail(unsigned calls, unsigned one_in = 1) {
    failing_.store(calls, relaxed);
    one_in_.store(one_in, relaxed);
  }
  void pass(double seconds) { now_.fetch_add(seconds, relaxed); }

  std::uint64_t mapped_bytes() const { return mapped_bytes_.load(relaxed); }
  bool is_mapped(const void* byte) const { return state_of(byte).load(relaxed) != unmapped; }
  bool is_huge(const void* byte) const { return state_of(byte).load(relaxed) == huge; }

  std::function<void()> on_call = [] {};
  /// What the process holds besides the pool's pages, and the part that trim_heap() frees.
  std::atomic<std::uint64_t> outside_bytes{0};
  std::atomic<std::uint64_t> free_heap_bytes{0};
  /// The part of outside_bytes that only this thread can free.
  static inline thread_local std::uint64_t thread_cache_bytes = 0;
  std::function<std::uint64_t()> pool_bytes = [] { return 0; };
  /// If set, each sleep moves the clock as far as it could have lasted.
  std::atomic<bool> sleeps_pass_time{false};
  std::atomic<bool> threads_are_busy{true};
  std::atomic<bool> threads_lack_cores{false};
  std::atomic<bool> tells_memory{true};
  bool has_kernels = false;
  bool grants_huge_pages = true;
  /// If set, every page seems to have been written, which saves a test the writing.
  bool pages_seem_written = false;
  /// If set, memory is so short that the system takes each page as soon as it is offered.
  bool takes_offers = false;
  /// A page in the pool's range that other code has mapped.
  const std::byte* foreign_page = nullptr;
  /// The most that the pool may map, as under `ulimit -v`.
  std::uint64_t address_limit = UINT64_MAX;
  std::atomic<std::uint64_t> offered_bytes{0};
  /// Runs in each offer, in place of on_call.
  std::function<void()> on_offer = [] {};
  std::function<void()> on_write_back = [] {};
  detail::Container mock_container{.memory_bytes = room, .root = "/nonexistent"};
  std::vector<std::filesystem::path> places = {std::filesystem::temp_directory_path()};
  Accuracy its_accuracy;
  std::uint64_t disk_bytes = UINT64_MAX;
  std::atomic<std::uint64_t> file_bytes{0};

  std::uint64_t page_bytes() override { return page_bytes_; }
  std::uint64_t memory_bytes() override { return mock_container.memory_bytes.value_or(room); }
  detail::Container container() override { return mock_container; }
  std::vector<std::filesystem::path> shared_places() override { return places; }
  Accuracy accuracy() override { return its_accuracy; }
  double usable_cores() override { return 6; }
  std::uint64_t anonymous_bytes() override {
    on_call();
    if (!tells_memory.load(relaxed)) return 0;
    return outside_bytes.load(relaxed) + free_heap_bytes.load(relaxed) + pool_bytes();
  }
  std::uint64_t resident_bytes() override { return anonymous_bytes() + file_bytes.load(relaxed); }
  Mappings mappings_except(const std::function<bool(const void*)>& /*is_skipped*/) override {
    return {outside_bytes.load(relaxed) + free_heap_bytes.load(relaxed)};
  }
  bool has_generated_kernels() override { return has_kernels; }
  detail::Seconds now() override { return detail::Seconds(now_.load(relaxed)); }
  std::byte* far_address() override { return fails(maps) ? nullptr : base_; }

  Mapping map(std::byte* at, std::uint64_t size) override {
    if (at + size > base_ + room || mapped_bytes() + size > address_limit) return Mapping::refused;
    if (foreign_page >= at && foreign_page < at + size) {
      on_call();
      return Mapping::occupied;
    }
    if (fails(maps)) return draw() % 2 == 0 && one_in_ > 1 ? Mapping::occupied : Mapping::refused;
    change(at, size, false, small);
    mapped_bytes_.fetch_add(size, relaxed);
    if (mprotect(at, size, PROT_READ | PROT_WRITE) != 0) std::abort();
    return Mapping::done;
  }
  bool unmap(std::byte* at, std::uint64_t size) override {
    if (fails(unmaps)) return false;
    change(at, size, true, unmapped);
    mapped_bytes_.fetch_sub(size, relaxed);
    return reserve(at, size, MAP_FIXED) == at;
  }
  bool discard(std::byte* at, std::uint64_t size) override {
    if (fails(discards)) return false;
    change(at, size, true, small);
    return real_.discard(at, size);
  }
  bool move(std::byte* from, std::byte* to, std::uint64_t size) override {
    const bool moves_it = !fails(moves);
    change(to, size, true, moves_it ? state_of(from).load(relaxed) : unmapped);
    change(from, size, true, unmapped);
    mapped_bytes_.fetch_sub(moves_it ? size : 2 * size, relaxed);
    // Written, as the pages that came would be.
    detail::mark_live(to, size);
    moves_it ? std::memset(to, 0xee, size) : reserve(to, size, MAP_FIXED);
    reserve(from, size, MAP_FIXED);
    return moves_it;
  }
  bool has_room_for(std::uint64_t size) override { return !fails(maps) && size < room; }
  std::uint64_t spare_addresses() override {
    on_call();
    return detail::less(address_limit, mapped_bytes());
  }
  void trim_heap() override {
    on_call();
    free_heap_bytes.store(0, relaxed);
  }
  void write_dirty_pages() override { on_write_back(); }
  void trim_thread_caches() override {
    on_call();
    outside_bytes.fetch_sub(std::exchange(thread_cache_bytes, 0), relaxed);
  }

  std::vector<std::filesystem::path> disk_places() override { return real_.disk_places(); }
  bool is_in_memory(const std::filesystem::path& folder) override {
    return real_.is_in_memory(folder);
  }
  std::byte* map_file(const std::filesystem::path& folder, std::uint64_t size) override {
    if (!folder.empty() && (fails(files) || file_bytes.load(relaxed) + size > disk_bytes))
      return errno = ENOSPC, nullptr;
    file_bytes.fetch_add(size, relaxed);
    return real_.map_file(folder, size);
  }
  void unmap_file(std::byte* at, std::uint64_t size) override {
    file_bytes.fetch_sub(size, relaxed);
    real_.unmap_file(at, size);
  }
  void replace_file(std::byte* at, std::byte* with, std::uint64_t size) override {
    real_.replace_file(at, with, size);
  }
  int write_out(std::byte* at, std::uint64_t size) override {
    return fails(writes) ? EIO : real_.write_out(at, size);
  }

  void set_read_ahead(std::byte* at, std::uint64_t size, bool is_on) override {
    real_.set_read_ahead(at, size, is_on);
  }
  void prefer_small_pages(std::byte* at, std::uint64_t size) override { advise(at, size, small); }
  void prefer_huge_pages(std::byte* at, std::uint64_t size) override { advise(at, size, huge); }
  bool move_to_huge_pages(std::byte* at, std::uint64_t size) override {
    advise(at, size, grants_huge_pages ? huge : small);
    abort_unless_mapped(at, size);
    return grants_huge_pages;
  }
  void split_huge_page(std::byte* free_page) override {
    on_call();
    abort_unless_mapped(free_page, page_bytes_);
    if (!real_.discard(free_page, page_bytes_)) std::abort();  // Its bytes may be lost.
  }
  void offer(std::byte* at, std::uint64_t size) override {
    on_offer();
    abort_unless_mapped(at, size);
    offered_bytes.fetch_add(size, relaxed);
    if (takes_offers && !real_.discard(at, size)) std::abort();
  }
  std::uint64_t written_bytes(std::byte* huge_page) override {
    on_call();
    return pages_seem_written ? detail::huge_page_bytes : real_.written_bytes(huge_page);
  }

  std::uint64_t unwritten_bytes(std::byte* at, std::uint64_t size) override {
    on_call();
    return its_accuracy.tells_unwritten_pages ? real_.unwritten_bytes(at, size) : 0;
  }

  bool start_thread(std::function<void()> body) override {
    return !fails(threads) && real_.start_thread(std::move(body));
  }
  ThreadId thread_id() override { return real_.thread_id(); }
  detail::Seconds cpu_time_of(ThreadId /*thread*/) override {
    return threads_are_busy.load(relaxed) ? now() : detail::Seconds(0);
  }
  bool is_runnable(ThreadId /*thread*/) override { return threads_lack_cores.load(relaxed); }
  bool sleep(const std::atomic<std::uint32_t>& word, std::uint32_t value,
             detail::Seconds longest) override {
    const bool passes_time = sleeps_pass_time.load(relaxed);
    if (passes_time) pass(std::max(longest.count(), 0.01));
    return real_.sleep(word, value, passes_time ? longest / 100 : longest);
  }
  void wake(const std::atomic<std::uint32_t>* word) override { real_.wake(word); }
  bool fence_all_threads() override { return !fails(fences) && real_.fence_all_threads(); }

 private:
  enum Page : std::uint8_t { unmapped, small, huge };
  static constexpr auto relaxed = std::memory_order_relaxed;

  static void* reserve(void* at, std::uint64_t size, int flags) {
    void* const got =
        mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    if (got == MAP_FAILED) std::abort();
    madvise(got, size, MADV_NOHUGEPAGE);
    return got;
  }

  std::uint64_t draw() {
    std::uint64_t hash = 0;
    detail::mix(hash, draws_.fetch_add(1, relaxed));
    return hash >> 32;
  }
  bool fails(Call call) {
    on_call();
    return (failing_.load(relaxed) & call) != 0 && draw() % one_in_.load(relaxed) == 0;
  }

  std::atomic<Page>& state_of(const void* byte) const {
    return pages_.at((static_cast<const std::byte*>(byte) - base_) / page_bytes_);
  }
  void change(std::byte* at, std::uint64_t size, bool was_mapped, Page to) {
    for (std::uint64_t done = 0; done < size; done += page_bytes_) {
      if ((state_of(at + done).exchange(to, relaxed) != unmapped) != was_mapped) std::abort();
    }
  }
  void abort_unless_mapped(std::byte* at, std::uint64_t size) const {
    for (std::uint64_t done = 0; done < size; done += page_bytes_) {
      if (!is_mapped(at + done)) std::abort();
    }
  }
  // Advice may come late, when the pages have gone.
  void advise(std::byte* at, std::uint64_t size, Page to) {
    on_call();
    if (foreign_page >= at && foreign_page < at + size) std::abort();
    for (std::uint64_t done = 0; done < size; done += page_bytes_) {
      Page other = to == huge ? small : huge;
      state_of(at + done).compare_exchange_strong(other, to, relaxed);
    }
  }

  detail::System& real_ = detail::linux_system();
  const std::uint64_t page_bytes_ = real_.page_bytes();
  void* const reserved_;
  std::byte* const base_;
  mutable std::vector<std::atomic<Page>> pages_{room / page_bytes_};
  std::atomic<std::uint64_t> mapped_bytes_{0};
  std::atomic<std::uint64_t> draws_{0};
  std::atomic<unsigned> failing_{threads};
  std::atomic<unsigned> one_in_{1};
  std::atomic<double> now_{0};
};

}  // namespace memplan::test
