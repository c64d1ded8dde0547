// The CPU time that the queue takes for one request, against the number that wait. Sizes are
// lognormal, with room for 1.5 of the largest. In each step the oldest request ends, a new one
// arrives, and the queue decides until no more can start. Cells are the median and the range over
// batches of steps.

#include <deque>
#include <iostream>
#include <optional>
#include <random>
#include <stdexcept>

#include "admission/queue.h"
#include "thread_time.h"

namespace {

using namespace memplan::detail;

constexpr std::uint64_t largest_bytes = 200 << 20;

class Crowd {
 public:
  explicit Crowd(std::size_t waiters) : clients_(waiters) {
    for (auto& client : clients_) arrive(client);
    decide();
  }
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() { queue_.withdraw_all(), queue_.open().clear(); }

  void step() {
    if (running_.empty()) throw std::logic_error("the queue has started no request");
    now_ += Seconds(0.001);
    std::optional<Client>& client = *running_.front();
    running_.pop_front();
    queue_.leave(*client, true, now_);
    arrive(client);
    decide();
  }

 private:
  struct Client : Reservation {
    Wait start;
    std::optional<Client>* place = nullptr;
  };

  void arrive(std::optional<Client>& place) {
    Client& client = place.emplace();
    client.place = &place;
    client.arrival = ++arrivals_;
    client.start.reservation = &client;
    const auto bytes = static_cast<std::uint64_t>(megabytes_(random_) * (1 << 20));
    client.demand.bytes = std::min(bytes, largest_bytes);
    queue_.add(client.start, now_);
  }

  void decide() {
    while (const Wait* wait = queue_.decide({.room = 3 * largest_bytes / 2}, now_)) {
      if (wait->answer != Wait::Answer::granted) throw std::logic_error("a request was refused");
      running_.push_back(static_cast<Client*>(wait->reservation)->place);
    }
  }

  std::mt19937_64 random_{1};
  std::lognormal_distribution<double> megabytes_{3.5, 0.8};
  Seconds now_{0};
  std::uint64_t arrivals_ = 0;
  std::vector<std::optional<Client>> clients_;
  std::deque<std::optional<Client>*> running_;
  Queue queue_;
};

}  // namespace

int main() try {
  constexpr int steps = 100'000;
  std::cout << "| waiters | µs for a request's decisions |\n|---|---|\n";
  for (const std::size_t waiters : {10U, 100U, 1000U, 10'000U, 100'000U}) {
    Crowd crowd(waiters);
    std::vector<double> batches(7);
    for (double& each : batches) {
      const double start = memplan::test::thread_microseconds();
      for (int step = 0; step < steps; ++step) crowd.step();
      each = (memplan::test::thread_microseconds() - start) / steps;
    }
    std::cout << "| " << waiters << " | " << memplan::test::median_and_range(batches) << " |\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
