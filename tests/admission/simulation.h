#pragma once

#include <map>
#include <optional>
#include <queue>
#include <random>

#include "admission/queue.h"
#include "base/range.h"

namespace memplan::test {

using detail::Seconds;
using detail::Wait;

/// Clients that send requests without pause to the real queue, in simulated time. It sets every
/// field that the queue reads.
class Simulation {
 public:
  static constexpr std::uint64_t limit = std::uint64_t{1000} << 20;
  static constexpr std::uint64_t leeway = limit / 16;
  /// A request up to this fits alone, beside what others have taken of the leeway.
  static constexpr std::uint64_t largest_that_fits = limit - leeway;

  struct Settings {
    std::uint64_t seed = 1;
    /// Unknown, overestimated and oversized requests, slow clients, deadlines, and other workers
    /// that have part of the room or the explorer for a while.
    bool has_mishaps = true;
    bool underestimates = false;
    bool spills = false;  ///< Sometimes beside another worker that does.
  };

  explicit Simulation(Settings settings) : settings_(settings), random_(settings.seed) {
    for (Client& client : clients_) later(client, Seconds(0));
    events_.push({now_, nullptr, 0});
  }
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation() { queue_.withdraw_all(), queue_.open().clear(); }

  /// False if it hangs.
  bool run(std::uint64_t arrivals) {
    arrivals_left_ = arrivals;
    while ((arrivals_left_ > 0 || unfinished_ > 0) && now_ < progress_at_ + Seconds(100)) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      if (event.client == nullptr) watch();
      if (event.client != nullptr && event.number == event.client->event) act(*event.client);
      decide(false);
      most_held = std::max(most_held, queue_.totals().held + heap_ + elsewhere_);
    }
    return unfinished_ == 0 && queue_.check_invariants() &&
           queue_.totals() == detail::Queue::Totals();
  }

  std::uint64_t served = 0;
  std::uint64_t most_held = 0;
  std::uint64_t waits_after_start = 0;
  std::uint64_t overtakings = 0;
  std::uint64_t spilled_tensors = 0;
  std::map<Wait::Answer, std::uint64_t> refusals;  ///< Of those that fit alone, or could spill.
  Seconds longest_first_in_line{0};

 private:
  struct Client;
  struct Request : detail::Reservation {
    Client* client = nullptr;
    Wait wait{this};
    std::uint64_t need = 0;  // For tensors.
    std::uint64_t heap = 0;
    int steps = 1;
    int step = 0;
  };
  struct Client {
    std::optional<Request> request;
    std::uint64_t event = 0;  // Only the latest counts.
  };
  struct Event {
    bool operator<(const Event& other) const { return time > other.time; }
    Seconds time;
    Client* client;  // Null for the watch.
    std::uint64_t number;
  };

  bool one_in(std::uint64_t count) { return settings_.has_mishaps && random_() % count == 0; }
  void later(Client& client, Seconds delay) {
    events_.push({now_ + delay, &client, ++client.event});
  }
  Seconds moment() { return Seconds(std::exponential_distribution(200.0)(random_)); }

  detail::Supply supply() const {
    return {.room = detail::less(limit, heap_ + elsewhere_),
            .used = queue_.totals().held,
            .leeway = leeway,
            .may_return = heap_ + elsewhere_,
            .will_grow = elsewhere_ > 0,
            .may_explore = elsewhere_ == 0,
            .may_spill = settings_.spills,
            .others_spill = settings_.spills && elsewhere_ > 0};
  }

  void arrive(Client& client) {
    if (arrivals_left_ == 0) return;
    --arrivals_left_;
    ++unfinished_;
    Request& request = client.request.emplace();
    const double size = std::lognormal_distribution(17.0, 1.3)(random_);
    request.client = &client;
    request.need =
        one_in(2000) ? 2 * limit : std::min(static_cast<std::uint64_t>(size), largest_that_fits);
    request.steps = 1 + static_cast<int>(random_() % 4);
    request.kind = &kinds_[random_() % kinds_.size()];
    request.arrival = ++arrivals_;
    request.arrived_at = now_;
    request.demand.bytes = one_in(20) ? 2 * request.need : request.need;
    if (settings_.underestimates && random_() % 50 == 0) request.demand.bytes /= 2;
    if (request.need > limit || one_in(200)) request.demand = {.is_unknown = true};
    if (request.need < leeway && random_() % 8 == 0)
      request.demand.heap_bytes = request.demand.least_bytes = request.need / 4;
    ask(request, 0);
  }

  void ask(Request& request, std::uint64_t size) {
    request.wait.size = size;
    queue_.add(request.wait, now_);
    if (one_in(500)) later(*request.client, Seconds(0.05));  // Its deadline.
  }

  void act(Client& client) {
    if (!client.request) return arrive(client);
    Request& request = *client.request;
    if (request.wait.answer == Wait::Answer::pending) {
      queue_.withdraw(request.wait, now_);
      request.wait.answer = Wait::Answer::timed_out;
      return refuse(request);
    }
    queue_.note_movement(request, now_);
    if (request.step++ == 0) {
      queue_.count_threads(request, one_in(100) ? 2 : 1);
      heap_ += request.heap = request.demand.heap_bytes;
    }
    if (request.step == request.steps + 1) {  // It is past its peak.
      queue_.count_held(request, -static_cast<std::int64_t>(request.held / 2));
      queue_.lower(request, request.held);
      return later(client, one_in(5000) ? Seconds(2.5) : moment());
    }
    if (request.step > request.steps) return ++served, end(request, true);
    const std::uint64_t size = std::max<std::uint64_t>(request.need / request.steps, 1);
    request.wait.is_for_disk = request.is_spilling;
    if (request.is_spilling) return ask(request, size);
    if (queue_.try_take(request, size, supply())) return later(client, moment());
    ++waits_after_start;
    ask(request, size);
  }

  void refuse(Request& request) {
    if (request.need <= largest_that_fits || settings_.spills) ++refusals[request.wait.answer];
    end(request, false);
  }

  void end(Request& request, bool completed) {
    Client& client = *request.client;
    if (request.is_open()) queue_.leave(request, completed, now_);
    heap_ -= request.heap;
    client.request.reset();
    --unfinished_;
    progress_at_ = now_;
    later(client, moment());
  }

  void watch() {
    events_.push({now_ + Seconds(0.02), nullptr, 0});
    const detail::Needs needs = queue_.needs(supply(), Seconds::max());
    if (needs.first_since > Seconds(0) && needs.first_since < now_)
      longest_first_in_line = std::max(longest_first_in_line, now_ - needs.first_since);
    if (elsewhere_ > 0) queue_.note_progress(now_);
    elsewhere_ = one_in(10) ? detail::less(limit, queue_.room_for(0, supply()) + heap_) / 2 : 0;
    queue_.note_time(now_);
    decide(elsewhere_ == 0);
  }

  void decide(bool is_final) {
    while (true) {
      detail::Supply given = supply();
      given.is_final = is_final;
      Wait* const wait = queue_.decide(given, now_);
      if (wait == nullptr) return;
      auto& request = static_cast<Request&>(*wait->reservation);
      if (wait->answer == Wait::Answer::ask_again && request.is_open()) {
        ++spilled_tensors;
        later(*request.client, moment());
      } else if (wait->answer == Wait::Answer::ask_again) {
        if (request.need <= limit && !request.is_spilling)
          request.demand.is_unknown = false, request.demand.bytes = request.need;
        ask(request, 0);
      } else if (wait->answer == Wait::Answer::granted) {
        if (wait->size == 0 && request.arrival < latest_started_) ++overtakings;
        latest_started_ = std::max(latest_started_, request.arrival);
        later(*request.client, moment());
      } else {
        refuse(request);
        is_final = false;
      }
    }
  }

  const Settings settings_;
  std::mt19937_64 random_;
  std::array<detail::QueuedKind, 3> kinds_;
  std::vector<Client> clients_{2000};
  detail::Queue queue_;
  std::priority_queue<Event> events_;
  Seconds now_{1};
  Seconds progress_at_{1};
  std::uint64_t heap_ = 0;
  std::uint64_t elsewhere_ = 0;
  std::uint64_t arrivals_ = 0;
  std::uint64_t arrivals_left_ = 0;
  std::uint64_t unfinished_ = 0;
  std::uint64_t latest_started_ = 0;
};

}  // namespace memplan::test
