#pragma once

#include <boost/intrusive/list.hpp>
#include <functional>
#include <optional>

#include "limit/claim.h"

namespace memplan::detail {

/// Decides which runs start, which get more memory, and which are refused. It has no lock and no
/// clock, and uses no heap. docs/design.md says why no claim waits for ever.
class Queue {
 public:
  /// What a run may add outside the pool: MKL's buffers, its stack, small tensors and new kernels.
  static constexpr std::uint64_t run_margin = 8 << 20;

  struct Supply {
    std::uint64_t room = 0;       ///< The limit, less what the process holds outside the pool.
    std::uint64_t best_room = 0;  ///< The same, with the process at its smallest.
    std::uint64_t used = 0;       ///< Of the room.
    Seconds now{0};
    bool is_final = false;  ///< All that could be given back has been, so claims may be refused.
  };
  using Claims = boost::intrusive::list<Claim>;

  /// `on_answer` hears of each demand that is granted or refused.
  explicit Queue(std::function<void(Claim&)> on_answer) : on_answer_(std::move(on_answer)) {}

  void add(Claim& claim);
  /// For a claim that is running. It gives up what it was promised, for its new demand.
  void ask_again(Claim& claim);
  /// Takes back a demand that is pending.
  void withdraw(Claim& claim);
  void remove(Claim& claim);
  void keep_only_thread(System::ThreadId thread, System::ThreadId its_new_id);

  void decide(const Supply& supply);

  /// The first claim that the last decision left waiting for memory.
  Claim* short_of_memory() const { return short_of_memory_; }
  /// True if no run can make room: there is none, or each is waiting.
  bool is_stuck() const;
  Claims& running() { return running_; }
  const Claims& waiting() const { return waiting_; }

 private:
  bool is_held_up(const Claim& claim) const;
  std::optional<Seconds> least_idle_time(auto counts) const;
  Seconds idle_time_before(const Claim& head, bool counts_all) const;
  std::uint64_t margins_with(const Claim& claim) const;
  bool fits(const Claim& claim, std::uint64_t bytes, const Supply& supply) const;
  bool has_slot(const Claim& claim) const;
  bool may_overtake(Claim& claim, Claim& head, const Supply& supply);
  bool has_stayed_stuck(Claim& claim, const Supply& supply) const;
  void for_each_urgent(auto visit);
  bool serve_urgent(const Supply& supply);
  bool try_to_start(Claim& claim, Claim* head, bool is_stalled, const Supply& supply);
  bool admit(const Supply& supply);
  bool refuse_overdue(const Supply& supply);
  void grant(Claim& claim, std::uint64_t bytes);
  void refuse(Claim& claim, Refusal why);

  const std::function<void(Claim&)> on_answer_;
  Claims waiting_;  // In order of arrival.
  Claims running_;  // In order of starting.
  Claim* short_of_memory_ = nullptr;
  std::uint64_t arrivals_ = 0;
  std::uint64_t grants_ = 0;
};

}  // namespace memplan::detail
