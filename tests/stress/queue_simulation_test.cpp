#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <random>

#include "limit/queue.h"

namespace memplan::test {
namespace {

using detail::Claim;
using detail::Queue;
using detail::Refusal;
using detail::Seconds;

// Clients that send requests without pause, to two models, in simulated time.
class Simulation {
 public:
  static constexpr std::uint64_t room = 1000 << 20;

  /// Without mishaps, every prediction holds and every request fits alone.
  explicit Simulation(bool has_mishaps) : has_mishaps_(has_mishaps) {}

  void run(std::uint64_t count) {
    const auto is_busy = [](const Client& client) {
      return !client.runs.empty() || client.output > 0;
    };
    while ((arrivals_ < count || std::ranges::any_of(clients_, is_busy)) &&
           longest_wait < Seconds(1000)) {
      now_ += tick;
      for (Client& client : clients_) step(client, arrivals_ < count);
      decide(true);
    }
  }

  bool is_empty() {
    return queue_.running().empty() && queue_.waiting().empty() && used_ == 0 &&
           tenants_[0].running + tenants_[1].running == 0;
  }

  Seconds longest_wait{0};
  std::uint64_t most_used = 0;
  std::uint64_t most_running = 0;
  std::uint64_t times_grown = 0;
  std::map<Refusal, std::uint64_t> refusals;

 private:
  static constexpr Seconds tick{0.02};

  struct Run : Claim {
    std::uint64_t need = 0;
    std::uint64_t held = 0;
    int ticks_left = 0;
    Seconds asked_at{0};
  };
  struct Client {
    std::deque<Run> runs;  // The outer one first.
    std::uint64_t output = 0;
    std::uint64_t ended = 0;
    const Client* awaited = nullptr;
    std::uint64_t until_ended = 0;
  };

  bool mishap(unsigned one_in) { return has_mishaps_ && random_() % one_in == 0; }

  void decide(bool is_final) { queue_.decide({room, room, used_, now_, is_final}); }

  void begin_waiting(Run& run) {
    run.asked_at = now_;
    run.deadline = mishap(20) ? now_ + tick * (random_() % 10) : Seconds::max();
  }

  void arrive(Client& client) {
    ++arrivals_;
    Run& run = client.runs.emplace_back();
    const double share = std::pow(std::uniform_real_distribution()(random_), 8);
    run.need = mishap(2000) ? 2 * room : 2 + static_cast<std::uint64_t>(0.7 * room * share);
    run.ticks_left = 1 + static_cast<int>(8 * share);
    const std::uint64_t estimate = mishap(10) ? run.need / (1 + random_() % 8) : run.need;
    run.demand = random_() % 200 == 0 ? detail::Demand{.is_known = false}
                                      : detail::Demand{estimate, estimate};
    const std::size_t model = client.runs.size() > 1 ? 1 : random_() % 2;
    run.tenant = &tenants_.at(model);
    run.max_runs = model == 0 ? 3 : 0;
    run.thread = 1 + (&client - clients_.data());
    begin_waiting(run);
    queue_.add(run);
    decide(false);
  }

  void end(Client& client) {
    Run& run = client.runs.back();
    const std::uint64_t output = mishap(4) ? run.held / 16 : 0;
    client.output += output;
    used_ -= run.held - output;
    queue_.remove(run);
    client.runs.pop_back();
    client.ended += client.runs.empty() ? 1 : 0;
    decide(false);
  }

  // In two parts, as a run that holds the first may have to wait for the second.
  void allocate(Run& run) {
    const std::uint64_t size = run.held == 0 ? run.need / 2 : run.need - run.held;
    if (size <= run.promised && used_ + size <= room) {
      run.promised -= size;
      run.held += size;
      most_used = std::max(most_used, used_ += size);
      return;
    }
    times_grown += run.is_alone ? 0 : 1;
    run.demand = {size, size};
    begin_waiting(run);
    queue_.ask_again(run);
    decide(false);
  }

  void step(Client& client, bool may_arrive) {
    if (client.runs.empty()) {
      used_ -= std::exchange(client.output, 0);
      if (may_arrive) arrive(client);
      return;
    }
    Run& run = client.runs.back();
    most_running = std::max(most_running, tenants_[0].running);
    if (client.awaited != nullptr && client.awaited->ended >= client.until_ended)
      client.awaited = nullptr;
    const bool is_idle = run.is_pending() || client.awaited != nullptr;
    for (Run& each : client.runs) each.idle_for = is_idle ? each.idle_for + tick : Seconds(0);
    if (run.is_pending()) longest_wait = std::max(longest_wait, now_ - run.asked_at);
    if (is_idle) return;
    if (run.refusal != Refusal::none) ++refusals[run.refusal];
    if (run.refusal != Refusal::none || mishap(100)) return end(client);
    if (run.held < run.need) return allocate(run);
    if (client.runs.size() == 1 && mishap(50)) return arrive(client);
    // Only ever for a later client, or the program would have a deadlock of its own.
    if (&client != &clients_.back() && !(&client)[1].runs.empty() && mishap(3000)) {
      client.awaited = &client + 1;
      client.until_ended = client.awaited->ended + 1;
    } else if (--run.ticks_left <= 0) {
      end(client);
    }
  }

  const bool has_mishaps_;
  std::mt19937 random_{1};
  std::array<detail::Tenant, 2> tenants_;
  std::array<Client, 12> clients_;
  Queue queue_{[](Claim& /*claim*/) {}};
  Seconds now_{0};
  std::uint64_t used_ = 0;
  std::uint64_t arrivals_ = 0;
};

// It has one thread, and a sanitizer makes it forty times slower.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr std::uint64_t simulated_arrivals = 20'000;
#else
constexpr std::uint64_t simulated_arrivals = 1'000'000;
#endif

TEST(QueueSimulation, RightPredictionsAreNeverRefusedOrCaughtShort) {
  Simulation simulation(false);
  simulation.run(simulated_arrivals / 10);
  EXPECT_TRUE(simulation.is_empty());
  EXPECT_TRUE(simulation.refusals.empty());
  EXPECT_EQ(simulation.times_grown, 0);
  EXPECT_EQ(simulation.most_running, 3);
  EXPECT_GT(simulation.most_used, Simulation::room * 9 / 10);
  EXPECT_LT(simulation.longest_wait.count(), 5);
}

TEST(QueueSimulation, MishapsCauseNoDeadlockNoStarvationAndNoLostReservation) {
  Simulation simulation(true);
  simulation.run(simulated_arrivals);
  EXPECT_TRUE(simulation.is_empty());
  EXPECT_LT(simulation.longest_wait.count(), 40);
  for (const Refusal why : {Refusal::too_large, Refusal::no_room, Refusal::timed_out}) {
    EXPECT_GT(simulation.refusals[why], 0);
  }
  EXPECT_LT(simulation.refusals[Refusal::no_room] + simulation.refusals[Refusal::stalled],
            simulated_arrivals / 50);
}

// A large claim cannot fit beside a run that has stopped, or beside held outputs.
TEST(Queue, OtherTrafficDoesNotPutARefusalOff) {
  constexpr std::uint64_t room = Simulation::room;
  for (const bool has_stopped_run : {false, true}) {
    detail::Tenant tenant;
    std::deque<Claim> claims;
    Queue queue([](Claim& /*claim*/) {});
    const auto add = [&](std::uint64_t bytes) -> Claim& {
      Claim& claim = claims.emplace_back();
      claim.tenant = &tenant;
      claim.thread = std::ssize(claims);
      claim.demand = {bytes, bytes};
      claim.deadline = Seconds::max();
      queue.add(claim);
      return claim;
    };
    Claim* const stopped = has_stopped_run ? &add(1) : nullptr;
    const Claim& large = add(room - Queue::run_margin);
    for (Seconds now{0}; now < Seconds(12); now += Seconds(0.05)) {
      if (stopped != nullptr) stopped->idle_for = now;
      Claim& other = add(has_stopped_run ? 1 : 2 * room);
      queue.decide({room, room, room / 2, now, false});
      queue.decide({room, room, room / 2, now, true});
      queue.remove(other);
    }
    EXPECT_EQ(large.refusal, has_stopped_run ? Refusal::stalled : Refusal::no_room);
  }
}

}  // namespace
}  // namespace memplan::test
