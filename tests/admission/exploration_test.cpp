// Takes the real queue through every order of events, for all small sets of requests.

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "admission/queue.h"

namespace memplan::test {
namespace {

using detail::Queue;
using detail::Seconds;
using detail::Wait;
using Answer = Wait::Answer;

constexpr std::uint64_t room = 4;

/// What a request does once it has started: it takes its heap, then its tensors one by one, and
/// ends.
struct Script {
  std::uint64_t need() const { return heap + tensors[0] + tensors[1]; }
  bool is_underestimated() const { return !demand.is_unknown && demand.bytes < need() - heap; }

  detail::Demand demand;
  std::array<std::uint64_t, 2> tensors;
  std::uint64_t heap = 0;
};

constexpr std::array scripts = {
    Script{{.bytes = 1}, {1, 0}},
    Script{{.bytes = 2}, {1, 1}},
    Script{{.bytes = 4}, {2, 2}},
    Script{{.bytes = 6}, {1, 2}},  // Its estimate is above the room.
    Script{{.bytes = 1, .heap_bytes = 2, .least_bytes = 2}, {1, 0}, 2},
    Script{{.is_unknown = true}, {2, 2}},
    Script{{.is_unknown = true}, {3, 2}},  // It is too large.
    Script{{.bytes = 1}, {1, 2}},          // It is underestimated.
};

enum class Mishap : std::uint8_t {
  none,
  two_kinds,     ///< Each request is of a kind of its own.
  cancellation,  ///< The last request may give up any wait.
  dependence,    ///< The first, once it holds something, does nothing until the second has ended.
  kept_tensor,   ///< The program holds a tensor outside requests, and may free it.
  spill,         ///< Files take what would be refused. The disk has room for one request.
};

struct Case {
  std::array<Script, 3> requests;
  Mishap mishap;
};

// The first three are a step of that request.
enum Event : std::uint8_t { verdict = 3, time_passes, mishap_strikes, event_count };

class World {
 public:
  explicit World(const Case& its_case) : case_(its_case) {
    for (std::size_t index = 0; index < clients_.size(); ++index) {
      Client& client = clients_[index];
      client.script = its_case.requests[index];
      client.demand = client.script.demand;
      client.kind = &kinds_[its_case.mishap == Mishap::two_kinds ? index : 0];
      client.wait.reservation = &client;
    }
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() { queue_.withdraw_all(), queue_.open().clear(); }

  void apply(Event event) {
    if (event < verdict && can_move(clients_[event])) step(clients_[event]);
    if (event == mishap_strikes) strike();
    if (event == time_passes) {
      now_ += Queue::stall;
      for (Client& client : clients_) {
        if (client.is_open() && can_move(client)) queue_.note_movement(client, now_);
      }
      queue_.note_time(now_);
    }
    decide(event == verdict);
    check();
  }

  bool has_ended() const { return std::ranges::all_of(clients_, &Client::has_ended); }

  /// Equal for worlds that go on alike. Time passes only in whole stalls, so its age is one bit.
  std::string state() const {
    const detail::Needs needs = queue_.needs(supply(), Seconds::max());
    std::string text = {static_cast<char>(kept_), static_cast<char>(needs.moved_at == now_)};
    for (const Client& one : clients_) {
      const auto asked_later = std::ranges::count_if(clients_, [&](const Client& other) {
        return one.is_waiting() && other.is_waiting() && other.asked > one.asked;
      });
      const std::array<std::uint64_t, 16> fields = {one.step,
                                                    one.held,
                                                    one.level,
                                                    one.arrival,
                                                    static_cast<std::uint64_t>(asked_later),
                                                    one.is_open(),
                                                    one.is_explorer,
                                                    one.is_idle,
                                                    one.is_forced,
                                                    one.is_spilling,
                                                    one.spilled,
                                                    one.wait.is_for_disk,
                                                    one.has_overtaken,
                                                    one.moved_at == now_,
                                                    one.arrived_at == now_,
                                                    one.wait.by_arrival.is_linked()};
      text += one.has_ended ? "ended" : std::string(fields.begin(), fields.end());
    }
    return text;
  }

  std::string fault;

 private:
  struct Client : detail::Reservation {
    bool is_waiting() const { return wait.answer == Answer::pending; }

    Script script;
    Wait wait;
    std::uint64_t step = 0;  // 1 takes the heap, 2 and 3 the tensors, and 4 ends.
    std::uint64_t asked = 0;
    std::uint64_t heap = 0;
    bool has_overtaken = false;  // The present first in line.
    bool has_ended = false;
  };

  void expect(bool holds, const char* what) {
    if (!holds && fault.empty()) fault = what;
  }
  std::uint64_t sum_of(auto field) const {
    return clients_[0].*field + clients_[1].*field + clients_[2].*field;
  }
  detail::Supply supply() const {
    return {.room = room - std::min(sum_of(&Client::heap), room),
            .used = queue_.totals().held + kept_,
            .leeway = 0,
            .may_return = sum_of(&Client::heap),
            .may_spill = case_.mishap == Mishap::spill};
  }
  const Client* first_in_line() const {
    const Client* first = nullptr;
    for (const Client& one : clients_) {
      if (one.wait.by_arrival.is_linked() && (first == nullptr || one.arrival < first->arrival))
        first = &one;
    }
    return first;
  }
  bool is_orderly() const {
    return case_.mishap != Mishap::dependence && case_.mishap != Mishap::kept_tensor;
  }

  bool can_move(const Client& client) const {
    const bool depends = case_.mishap == Mishap::dependence && &client == clients_.data() &&
                         client.step == 3 && !clients_[1].has_ended;
    return !client.has_ended && !client.is_waiting() && !depends;
  }

  void ask(Client& client, std::uint64_t size) {
    client.wait.size = size;
    client.wait.is_for_disk = client.is_spilling && size > 0;
    client.asked = ++questions_;
    queue_.add(client.wait, now_);
  }

  // As the gate does, it waits for the disk only while another request is spilling.
  void spill(Client& client, std::uint64_t size) {
    const auto spills = [&](const Client& one) {
      return &one != &client && one.is_open() && one.is_spilling && one.is_active();
    };
    if (client.spilled == 0 && std::ranges::any_of(clients_, spills)) return ask(client, size);
    client.spilled += size;
    expect(sum_of(&Client::spilled) == client.spilled, "two requests have the disk");
  }

  void step(Client& client) {
    if (client.step++ == 0) {
      client.arrival = 1 + std::ranges::count_if(clients_, &Client::arrival);
      client.arrived_at = now_;
      return ask(client, 0);
    }
    queue_.note_movement(client, now_);
    if (client.step == 2) return void(client.heap = client.script.heap);
    const std::uint64_t size = client.step <= 4 ? client.script.tensors[client.step - 3] : 0;
    if (size == 0) return end(client, true);
    if (client.is_spilling) return spill(client, size);
    if (queue_.try_take(client, size, supply())) return;
    const bool all_are_right = std::ranges::all_of(case_.requests, [](const Script& script) {
      return script.demand.bytes + script.heap == script.need();
    });
    expect(!all_are_right || !is_orderly(),
           "a request with a right estimate waits after its start");
    ask(client, size);
  }

  void end(Client& client, bool completed) {
    if (client.is_open()) queue_.leave(client, completed, now_);
    client.heap = client.spilled = 0;
    client.has_ended = true;
  }

  void strike() {
    kept_ = 0;
    if (case_.mishap != Mishap::cancellation || !clients_[2].is_waiting()) return;
    queue_.withdraw(clients_[2].wait, now_);
    clients_[2].wait.answer = Answer::timed_out;
    end(clients_[2], false);
  }

  // Requests with low estimates can hold so much that one of them has to give way.
  bool may_deadlock() const {
    return std::ranges::any_of(case_.requests, &Script::is_underestimated);
  }

  // Promise 6.
  void note_refusal(Client& client) {
    expect(!supply().may_spill, "it could spill, and is refused");
    expect(client.script.need() > room || may_deadlock() || !is_orderly(),
           "it fits alone, and is refused");
    expect(!is_orderly() || !client.is_open() || supply().used + client.wait.size > supply().room,
           "a tensor that fits is refused");
    const bool is_at_once = now_ < client.arrived_at + Queue::stall;
    expect(!is_at_once || client.script.need() > room || may_deadlock() ||
               case_.mishap == Mishap::dependence,
           "it is refused before a stall");
    end(client, false);
  }

  void decide(bool is_final) {
    while (true) {
      const Client* const first = first_in_line();
      if (first != first_)
        std::ranges::for_each(clients_, [](Client& one) { one.has_overtaken = false; });
      first_ = first;
      detail::Supply given = supply();
      given.is_final = is_final;
      Wait* const wait = queue_.decide(given, now_);
      if (wait == nullptr) return;
      auto& client = static_cast<Client&>(*wait->reservation);
      if (wait->answer == Answer::ask_again) {
        expect(!client.is_spilling || client.script.need() > room || may_deadlock(),
               "it fits alone, and spills");
        client.is_open() ? spill(client, wait->size) : ask(client, 0);
      } else if (wait->answer != Answer::granted) {
        note_refusal(client);
        is_final = false;
      } else if (wait->size == 0) {
        note_start(client, first);
      }
    }
  }

  void note_start(Client& client, const Client* first) {
    client.has_overtaken = &client != first;
    expect(!client.has_overtaken ||
               std::ranges::any_of(
                   clients_,
                   [](const Client& other) { return other.is_open() && !other.has_overtaken; }),
           "a request overtakes although none from before is in the way");
    for (const Client& other : clients_) {
      if (&other == &client || !other.is_open()) continue;
      expect(!client.demand.is_unknown || !other.demand.is_unknown || other.kind != client.kind ||
                 !is_orderly(),
             "two unknown requests of one kind are open");
      expect(!other.is_explorer || !other.is_waiting(),
             "a request starts while the explorer lacks room");
    }
  }

  void check() {
    expect(queue_.check_invariants(), "the totals are wrong");
    expect(supply().used + sum_of(&Client::heap) <= room, "the limit is passed");
  }

  const Case case_;
  std::array<detail::QueuedKind, 3> kinds_;
  std::array<Client, 3> clients_;
  Queue queue_;
  const Client* first_ = nullptr;
  Seconds now_{100};
  std::uint64_t questions_ = 0;
  std::uint64_t kept_ = case_.mishap == Mishap::kept_tensor ? 2 : 0;
};

// A queue cannot be copied, so each state is reached again from the start. Returns their number.
std::size_t explore(const Case& its_case, const std::string& name) {
  std::set<std::string> seen = {World(its_case).state()};
  std::vector<std::vector<Event>> paths = {{}};
  while (!paths.empty()) {
    const std::vector<Event> path = std::move(paths.back());
    paths.pop_back();
    bool can_go_on = false;
    for (std::uint8_t next = 0; next < event_count; ++next) {
      World world(its_case);
      for (const Event event : path) world.apply(event);
      const std::string before = world.state();
      can_go_on |= world.has_ended();
      world.apply(Event{next});
      // No wait may depend on a cancellation, or on a kept tensor being freed.
      can_go_on |= next != mishap_strikes && world.state() != before;
      std::vector<Event> longer = path;
      longer.push_back(Event{next});
      if (next + 1 == event_count && !can_go_on) world.fault = "it waits for ever";
      if (!world.fault.empty()) {
        ADD_FAILURE() << name << ": " << world.fault << ", after "
                      << testing::PrintToString(std::vector<int>(longer.begin(), longer.end()));
        return 0;
      }
      if (seen.insert(world.state()).second) paths.push_back(std::move(longer));
    }
  }
  return seen.size();
}

class Exploration : public testing::TestWithParam<Mishap> {};

TEST_P(Exploration, TheLimitHoldsNothingWaitsForEverAndWhatFitsAloneIsServed) {
  const bool order_matters = GetParam() == Mishap::cancellation || GetParam() == Mishap::dependence;
  std::size_t states = 0;
  for (std::size_t a = 0; a < scripts.size(); ++a) {
    for (std::size_t b = GetParam() == Mishap::dependence ? 0 : a; b < scripts.size(); ++b) {
      for (std::size_t c = order_matters ? 0 : b; c < scripts.size() && !HasFailure(); ++c) {
        const std::string name = testing::PrintToString(std::array{a, b, c});
        states += explore({{scripts[a], scripts[b], scripts[c]}, GetParam()}, name);
      }
    }
  }
  std::cout << states << " states\n";
}

INSTANTIATE_TEST_SUITE_P(Each, Exploration,
                         testing::Values(Mishap::none, Mishap::two_kinds, Mishap::cancellation,
                                         Mishap::dependence, Mishap::kept_tensor, Mishap::spill));

}  // namespace
}  // namespace memplan::test
