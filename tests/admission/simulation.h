#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <queue>
#include <random>

#include "admission/budget.h"

namespace memplan::test {

using detail::Seconds;
using detail::Wait;

/// Clients that send requests without pause to the real queues, budgets and worker tables of a
/// service, in simulated time. A worker may lose its core to another between any two accesses to
/// the shared file.
class Simulation {
 public:
  static constexpr std::uint64_t limit = std::uint64_t{1000} << 20;
  /// A request up to this fits alone, whatever the margins.
  static constexpr std::uint64_t largest_that_fits = limit / 10 * 8;

  struct Settings {
    std::size_t clients = 2000;
    std::size_t workers = 1;
    bool has_mishaps = true;  ///< All but the two below.
    bool underestimates = false;
    bool workers_fail = false;
  };

  explicit Simulation(Settings settings) : settings_(settings), clients_(2 * settings.clients) {
    file_.records.resize(settings.workers);
    for (std::size_t slot = 0; slot < settings.workers; ++slot) {
      workers_.push_back(std::make_unique<Worker>(*this, slot));
      at(Seconds(0), slot, nullptr);
    }
    for (std::size_t index = 0; index < settings.clients; ++index) {
      Client& client = clients_[index];
      client.helper = &clients_[settings.clients + index];
      client.slot = client.helper->slot = index % settings.workers;
      later(client, Seconds(0));
    }
  }
  ~Simulation() {
    for (const auto& worker : workers_) worker->queue.clear();
  }

  /// False if it hangs.
  bool run(std::uint64_t arrivals) {
    arrivals_left_ = arrivals;
    while ((arrivals_left_ > 0 || open_ > 0) && now_ < progress_at_ + Seconds(100)) take_event();
    return open_ == 0;
  }

  bool is_empty() const {
    return std::ranges::all_of(workers_, [](const auto& worker) {
      return worker->queue.check_invariants() && !worker->queue.has_waits() && worker->used == 0 &&
             worker->queue.totals() == detail::Queue::Totals() && worker->turns.taken == 0;
    });
  }

  std::uint64_t served = 0;
  std::uint64_t most_held = 0;
  std::uint64_t most_turns = 0;
  std::uint64_t waits_after_start = 0;
  std::uint64_t early_starts = 0;
  std::uint64_t hand_offs = 0;
  std::uint64_t failures = 0;
  /// Of requests that fit alone, while some other request could still have gone on.
  std::uint64_t needless_refusals = 0;
  std::map<Wait::Answer, std::uint64_t> refusals;  ///< Of those that fit alone.
  Seconds longest_first_in_line{0};

 private:
  struct Client;
  struct ClientWait : Wait {
    Client* client = nullptr;
  };
  struct Client {
    std::size_t slot = 0;
    Client* helper = nullptr;  // It does the work that this one hands off, as a request of its own.
    Client* awaiting = nullptr;
    std::optional<detail::Ticket> ticket;
    ClientWait wait;
    bool is_waiting = false;
    std::uint64_t need = 0;
    int steps = 0;
    int step = 0;
    std::uint64_t event = 0;  // Only the latest counts.
  };

  struct File : detail::WorkerFile {
    explicit File(Simulation& its_simulation) : simulation(its_simulation) {}
    std::size_t read(std::span<detail::WorkerRecord> out) override {
      std::ranges::copy(records, out.begin());
      simulation.maybe_preempt();
      return records.size();
    }
    void write(std::size_t slot, const detail::WorkerRecord& record) override {
      simulation.maybe_preempt();
      records[slot] = record;
    }
    Simulation& simulation;
    std::vector<detail::WorkerRecord> records;
  };

  struct Worker {
    Worker(Simulation& simulation, std::size_t slot) : table(simulation.file_, slot) {
      const bool shares = simulation.settings_.workers > 1;
      budget.set_limits(shares ? std::nullopt : std::optional(limit),
                        shares ? std::optional(limit) : std::nullopt, 0);
      if (shares) budget.set_table(&table);
      turns.most = 3;
      kinds[0].turns = &turns;
      for (std::uint64_t index = 0; index < kinds.size(); ++index) kinds[index].id = 2 + index;
    }
    detail::Turns turns;
    std::array<detail::QueuedKind, 3> kinds;  // The last is the helpers'.
    detail::Queue queue;
    detail::Budget budget{queue};
    detail::WorkerTable table;
    std::uint64_t used = 0;
    std::uint64_t resident = 0;  // With the free pages that it keeps.
    Seconds stopped_until{0};
    Seconds stalls_due{0};
    bool is_running = false;
  };

  struct Event {
    Seconds time;
    std::uint64_t number;
    std::size_t slot;
    Client* client;  // Null for the worker's watch.
    bool operator<(const Event& other) const {
      return std::pair(time, number) > std::pair(other.time, other.number);
    }
  };

  bool mishap(unsigned one_in) { return settings_.has_mishaps && random_() % one_in == 0; }
  std::uint64_t at(Seconds time, std::size_t slot, Client* client) {
    events_.push({time, ++event_count_, slot, client});
    return event_count_;
  }
  void later(Client& client, Seconds delay) {
    client.event = at(now_ + delay, client.slot, &client);
  }
  detail::Budget::Usage usage(const Worker& worker) const { return {worker.used, now_}; }

  void maybe_preempt() {
    if (random_() % 4 == 0 && !events_.empty() && !workers_[events_.top().slot]->is_running &&
        events_.top().time < now_ + Seconds(0.001)) {
      take_event();
    }
  }

  void take_event() {
    const Event event = events_.top();
    events_.pop();
    now_ = std::max(now_, event.time);
    Worker& worker = *workers_[event.slot];
    if (event.client != nullptr && event.client->event != event.number) return;
    if (now_ < worker.stopped_until) {
      const std::uint64_t number = at(worker.stopped_until, event.slot, event.client);
      if (event.client != nullptr) event.client->event = number;
      return;
    }
    if (event.client == nullptr && settings_.workers_fail && random_() % 4000 == 0) {
      return fail(event.slot);
    }
    worker.is_running = true;
    event.client != nullptr ? act(*event.client, worker) : watch(event.slot, worker);
    worker.is_running = false;
  }

  // Its record stays until the next worker in its slot publishes.
  void fail(std::size_t slot) {
    ++failures;
    at(now_, slot, nullptr);
    if (random_() % 2 == 0)
      return void(workers_[slot]->stopped_until = now_ + Seconds(random_() % 5));
    workers_[slot]->queue.clear();
    workers_[slot] = std::make_unique<Worker>(*this, slot);
    workers_[slot]->stopped_until = now_ + Seconds(0.05);
    for (Client& client : clients_) {
      if (client.slot != slot) continue;
      open_ -= client.ticket ? 1 : 0;
      client.ticket.reset();
      client.is_waiting = false;
      client.awaiting = nullptr;
      client.event = 0;
      if (client.helper != nullptr) later(client, Seconds(0));
    }
  }

  void watch(std::size_t slot, Worker& worker) {
    worker.budget.look_at_others(now_);
    const std::uint64_t ceiling = worker.budget.ceiling_for_others(usage(worker));
    worker.resident = std::min(worker.resident, ceiling);
    worker.budget.note_pool(worker.resident,
                            ceiling > worker.used + worker.queue.totals().promised);
    const bool looks_for_stalls = now_ >= worker.stalls_due;
    if (looks_for_stalls) worker.stalls_due = now_ + Seconds(0.05);
    decide(worker, looks_for_stalls);
    if (looks_for_stalls) note_first_in_line();
    at(now_ + Seconds(settings_.workers > 1 ? 0.002 : 0.05), slot, nullptr);
  }

  void note_first_in_line() {
    Seconds oldest = now_;
    for (const Client& client : clients_) {
      if (client.is_waiting) oldest = std::min(oldest, client.wait.since);
    }
    if (std::exchange(oldest_, oldest) != oldest) first_since_ = now_;
    longest_first_in_line = std::max(longest_first_in_line, now_ - first_since_);
  }

  void decide(Worker& worker, bool looks_for_stalls = false) {
    detail::Supply supply = worker.budget.supply_for_decisions(usage(worker));
    supply.is_final = !worker.budget.awaits_pages(supply);
    while (true) {
      Wait* wait = worker.queue.decide(supply);
      if (wait == nullptr && looks_for_stalls) wait = worker.queue.look_for_stalls(supply);
      if (wait == nullptr) break;
      if (wait->answer == Wait::Answer::pending) {
        worker.queue.revise(*wait, wait->ticket->demand);
        continue;
      }
      Client& client = *static_cast<ClientWait*>(wait)->client;
      client.is_waiting = false;
      if (wait->answer != Wait::Answer::granted) note_refusal(client);
      if (wait->purpose == Wait::Purpose::start && wait->answer == Wait::Answer::granted) {
        early_starts += client.ticket->started_early ? 1 : 0;
      }
      most_turns = std::max(most_turns, worker.turns.taken);
      later(client, Seconds(0));
    }
    worker.budget.publish(usage(worker));
  }

  void note_refusal(const Client& refused) {
    if (refused.need > largest_that_fits) return;
    ++refusals[refused.wait.answer];
    if (refused.wait.answer == Wait::Answer::timed_out) return;
    std::uint64_t used = 0;
    for (const auto& worker : workers_) used += worker->used;
    const auto could_go_on = [&](const Client& client) {
      if (!client.ticket || !client.ticket->is_admitted() || client.awaiting != nullptr)
        return false;
      const bool asks = client.is_waiting || &client == &refused;
      return !asks || used + client.wait.size <= largest_that_fits;
    };
    needless_refusals += used == 0 || std::ranges::any_of(clients_, could_go_on) ? 1 : 0;
  }

  void ask(Client& client, Worker& worker, Wait::Purpose purpose, std::uint64_t size) {
    client.wait = {
        {.ticket = &*client.ticket, .kind = client.ticket->kind, .purpose = purpose, .size = size},
        &client};
    client.wait.version = client.ticket->kind->version;
    if (mishap(200)) client.wait.deadline = now_ + Seconds(0.01) * (random_() % 100);
    client.is_waiting = true;
    worker.queue.add(client.wait, now_);
    // The caller gives up, unless it has an answer by then.
    if (purpose == Wait::Purpose::start && mishap(100))
      later(client, Seconds(0.01) * (random_() % 100));
    decide(worker);
  }

  void arrive(Client& client, Worker& worker) {
    const bool is_helper = client.helper == nullptr;
    const double share = std::pow(std::uniform_real_distribution()(random_), 12);
    client.need =
        4096 + static_cast<std::uint64_t>(share * (is_helper ? 1 << 20 : largest_that_fits - 4096));
    if (!is_helper && mishap(3000)) client.need = 2 * limit;
    client.steps = mishap(50) ? 24 : 1 + static_cast<int>(3 * share);
    client.step = 0;
    ++open_;
    detail::Demand demand{.bytes = client.need, .heap_bytes = 4 << 20};
    if (client.steps > 2) demand.lead_in_bytes = client.need / client.steps;
    if (mishap(20)) demand.bytes *= 1 + random_() % 8;
    if (settings_.underestimates && mishap(30)) demand.bytes /= 1 + random_() % 8;
    if (demand.bytes > largest_that_fits || mishap(300)) demand = {0, 4 << 20, 0, 0, true};
    if (demand.explores && mishap(20)) demand.bytes = 2 * limit;  // It wants the room to itself.
    client.ticket.emplace().demand = demand;
    client.ticket->kind = &worker.kinds[is_helper ? 2 : random_() % 2];
    ask(client, worker, Wait::Purpose::start, 0);
  }

  void end(Client& client, Worker& worker) {
    if (client.is_waiting) worker.queue.withdraw(client.wait);
    client.is_waiting = false;
    if (detail::Ticket& ticket = *client.ticket; ticket.is_admitted()) {
      worker.used -= ticket.held;
      ticket.kind->version += ticket.is_explorer ? 1 : 0;
      worker.queue.leave(ticket, now_);
      worker.budget.note_spare_pages();
    }
    client.ticket.reset();
    --open_;
    ++served;
    progress_at_ = now_;
    if (client.helper != nullptr) {
      later(client, Seconds(0));
    } else {
      Client& caller = clients_[&client - clients_.data() - settings_.clients];
      caller.awaiting = nullptr;
      later(caller, Seconds(0));
    }
    decide(worker);
  }

  // It takes its memory in equal parts, and gives half back at the end of its last step.
  void act(Client& client, Worker& worker) {
    if (!client.ticket) {
      if (client.helper != nullptr && arrivals_left_ == 0) return;
      if (client.helper != nullptr) --arrivals_left_;
      return arrive(client, worker);
    }
    detail::Ticket& ticket = *client.ticket;
    if (client.is_waiting || client.wait.answer != Wait::Answer::granted ||
        client.step > client.steps || mishap(1000)) {
      return end(client, worker);
    }
    ticket.has_moved = true;
    if (client.step == client.steps) {
      worker.used -= ticket.held / 2;
      worker.queue.release(ticket, ticket.held / 2);
      worker.queue.lower(ticket, ticket.held);
      decide(worker);
    } else {
      const std::uint64_t size = client.need / client.steps;
      if (ticket.held + size > worker.budget.open_room()) return end(client, worker);
      if (ticket.held + size > ticket.granted ||
          !worker.budget.try_to_hold(worker.used + size, usage(worker))) {
        waits_after_start += ticket.is_explorer ? 0 : 1;
        return ask(client, worker, Wait::Purpose::growth, size);
      }
      worker.queue.hold(ticket, size);
      worker.used += size;
      worker.resident = std::max(worker.resident, worker.used);
      std::uint64_t held = 0;
      for (const auto& each : workers_) held += each->resident;
      most_held = std::max(most_held, held);
    }
    ++client.step;
    if (client.helper != nullptr && mishap(2000)) {
      ++hand_offs;
      client.awaiting = client.helper;
      return later(*client.helper, Seconds(0));
    }
    later(client, mishap(20'000) ? Seconds(12) : Seconds(0.001) * (1 + random_() % 4));
  }

  const Settings settings_;
  std::mt19937 random_{1};
  File file_{*this};
  std::vector<Client> clients_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::priority_queue<Event> events_;
  std::uint64_t event_count_ = 0;
  std::uint64_t arrivals_left_ = 0;
  std::uint64_t open_ = 0;
  Seconds now_{1};
  Seconds progress_at_{1};
  Seconds oldest_{0};
  Seconds first_since_{0};
};

}  // namespace memplan::test
