#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <thread>

#include "compare/contest.h"
#include "compare/statistics.h"
#include "memplan/error.h"
#include "worker_process.h"

namespace memplan::cli {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr int min_checked_requests = 8;  // Over all of an arm's processes.
constexpr int usual_processes = 5;
constexpr int rounds_added_at_once = 6;
constexpr std::chrono::seconds max_repeated_start{10};

class ModelContest final : public Contest {
 public:
  ModelContest(Job job, const std::vector<Arm>& arms, const Method& method)
      : Contest(arms, job.seed), job_(std::move(job)), method_(method), entrants_(arms.size()) {}

  void run_first_rounds() override {
    const auto start = Clock::now();
    start_processes();
    processes_ = processes_for((Clock::now() - start) / results().size());
    requests_in_round_ = requests_per_round();
    for (int process = 0; process < processes_; ++process) {
      if (process > 0) start_processes();
      take_turns(method_.rounds * (process + 1) / processes_ - rounds_);
    }
  }

  void run_more_rounds() override {
    if (processes_ > 1) start_processes();
    take_turns(rounds_added_at_once);
  }

  void finish() override {
    if (method_.idle_seconds == 0) return;
    each_arm("idling", [&](Measured&, std::size_t arm) { entrants_[arm].worker->wake(); });
    show("idling");
    std::this_thread::sleep_for(std::chrono::duration<double>(method_.idle_seconds));
    each_arm("idling", [&](Measured& result, std::size_t arm) {
      result.processes.back().idle_bytes =
          read_resident(folder_of(entrants_[arm].worker->id())).bytes;
    });
  }

  std::string plans() override {
    return entrants_[1].worker ? entrants_[1].worker->ask({{"do", "plans"}}).get<std::string>()
                               : "";
  }

  Subject subject() const override {
    return {{{"model", job_.function.empty() ? job_.model : job_.model + ":" + job_.function},
             {"inputs", job_.input_specs.empty() ? job_.input_files : job_.input_specs},
             {"optimize", job_.optimize},
             {"threads", first_reply_["threads"]},
             {"libtorch", first_reply_["libtorch"]},
             {"idle_seconds", method_.idle_seconds}},
            false,
            job_.workers};
  }

 private:
  struct Entrant {
    std::unique_ptr<WorkerProcess> worker;
    std::optional<PeakMeter> meter;
    double served_seconds = 0;
    std::size_t printed_bytes = 0;
  };

  void give_up(std::size_t arm) override { entrants_[arm] = {}; }

  json order(std::uint64_t count, bool hash) const {
    return {{"do", "serve"}, {"first", next_request_}, {"count", count}, {"hash", hash}};
  }

  Turn serve(Measured& result, std::size_t arm, const json& its_order) {
    Entrant& entrant = entrants_[arm];
    const auto start = Clock::now();
    const auto served = [&] {
      return entrant.served_seconds + std::chrono::duration<double>(Clock::now() - start).count();
    };
    Resident latest;
    const auto look = [&] {
      latest = entrant.meter->sample();
      result.processes.back().curve.emplace_back(served(), latest.anonymous_bytes);
    };
    const json reply = entrant.worker->ask(its_order, look);
    look();
    entrant.served_seconds = served();
    return {reply["seconds"], reply["wall_seconds"], reply["cpu_seconds"], reply["faults"], latest};
  }

  // Loading is not timed, so all arms load at once.
  void start_processes() {
    each_arm("loading", [&](Measured& result, std::size_t arm) {
      Job job = job_;
      job.use_memplan = result.arm.use_memplan;
      job.use_static_runtime = result.arm.use_static_runtime;
      job.checks_purging = result.arm.never_purges;
      entrants_[arm] = {};
      entrants_[arm].worker = std::make_unique<WorkerProcess>(job, variables_for(arm));
    });
    each_arm("loading",
             [&](Measured& result, std::size_t arm) { prove_arm(result, entrants_[arm]); });
    each_arm("warming up", [&](Measured& result, std::size_t arm) {
      result.processes.back().warm_up = serve(result, arm, order(method_.warm_up_requests, false));
      entrants_[arm].worker->ask({{"do", "stats"}});
    });
    next_request_ += method_.warm_up_requests;
    default_leads_ = false;
  }

  void prove_arm(Measured& result, Entrant& entrant) {
    const json loaded = entrant.worker->receive();
    const Arm& arm = result.arm;
    if (first_reply_.is_null()) first_reply_ = loaded;
    if (arm.never_purges && !loaded["never_purges"].get<bool>()) {
      throw Error("the allocator ignored its tuning");
    }
    if ((!arm.malloc.empty() || arm.never_purges) && !arm.use_memplan &&
        !loaded["serves_tensors"].get<bool>()) {
      throw Error("LibTorch takes its tensors from an allocator of its own, and not from malloc");
    }
    result.malloc = std::filesystem::path(loaded["malloc"].get<std::string>()).filename();
    // Before the worker makes its server: what an arm prepares for itself counts towards its
    // memory.
    entrant.meter.emplace(folder_of(entrant.worker->id()));
    const Resident resident = entrant.meter->sample();
    result.processes.push_back({.loaded = resident,
                                .has_exact_peak = entrant.meter->is_exact(),
                                .curve = {{0, resident.anonymous_bytes}}});
  }

  void take_turns(int rounds) {
    // One more round than is counted: it is the first in which every plan is ready.
    each_arm("warming up", [&](Measured& result, std::size_t arm) {
      serve(result, arm, order(requests_in_round_, false));
      json& before = result.processes.back().stats_before_turns;
      if (before.is_null()) before = entrants_[arm].worker->ask({{"do", "stats"}})["stats"];
    });
    next_request_ += requests_in_round_;
    for (const int end = rounds_ + rounds; rounds_ < end; ++rounds_) {
      // A malloc that purges by the clock does so after a stop, which no service would have made.
      const json lead_in = order(job_.workers, false);
      next_request_ += job_.workers;
      each_arm("round " + std::to_string(rounds_ + 1), [&](Measured& result, std::size_t arm) {
        result.processes.back().lead_ins.push_back(serve(result, arm, lead_in));
        result.processes.back().turns.push_back(
            serve(result, arm, order(requests_in_round_, false)));
      });
      next_request_ += requests_in_round_;
    }
    const int checked = std::max(2 * job_.workers, (min_checked_requests - 1) / processes_ + 1);
    each_arm("checking outputs", [&](Measured& result, std::size_t arm) {
      conclude(result.processes.back(), entrants_[arm], order(checked, true));
    });
    next_request_ += checked;
  }

  // Memory first, as hashing keeps outputs for longer.
  void conclude(ProcessRecord& record, Entrant& entrant, const json& check) {
    WorkerProcess& worker = *entrant.worker;
    record.peak_bytes = entrant.meter->peak_bytes();
    record.huge_page_bytes =
        read_figure(folder_of(worker.id()) / "smaps_rollup", "AnonHugePages:").value_or(0);
    json reply = worker.ask({{"do", "stats"}});
    record.stats = std::move(reply["stats"]);
    if (reply.contains("findings")) reply["findings"].get_to(record.findings);
    record.checks.resize(2);
    for (json& hashes : record.checks) hashes.push_back(worker.ask(check)["hashes"]);

    const std::string printed = worker.printed();
    std::istringstream lines(printed.substr(std::exchange(entrant.printed_bytes, printed.size())));
    for (std::string line; std::getline(lines, line);) {
      // The notes say what memplan's warning does.
      const auto is_in_line = [&](const std::string& finding) {
        return line.find(finding.substr(0, finding.find(':'))) != std::string::npos;
      };
      if (std::ranges::any_of(record.findings, is_in_line) || !shown_.insert(line).second) continue;
      show("");
      std::cerr << line << '\n';
    }
  }

  int processes_for(std::chrono::duration<double> start_of_an_arm) const {
    if (method_.processes > 0) return method_.processes;
    const bool affordable = start_of_an_arm < max_repeated_start;
    return affordable && method_.rounds >= 2 * usual_processes ? usual_processes : 1;
  }

  // Enough that every worker is busy for most of a round.
  std::uint64_t requests_per_round() const {
    const double typical = percentile(results()[0].processes[0].warm_up.seconds, 0.5);
    const double per_request = std::max(typical, 1e-6) / job_.workers;
    return std::max<std::uint64_t>(job_.workers == 1 ? 2 : 4 * job_.workers,
                                   static_cast<std::uint64_t>(method_.round_seconds / per_request));
  }

  const Job job_;
  const Method method_;
  std::vector<Entrant> entrants_;
  json first_reply_;
  int processes_ = 1;
  int rounds_ = 0;
  std::uint64_t requests_in_round_ = 0;
  std::uint64_t next_request_ = 0;
  std::set<std::string> shown_;
};

}  // namespace

std::unique_ptr<Contest> model_contest(const Job& job, const std::vector<Arm>& arms,
                                       const Method& method) {
  return std::make_unique<ModelContest>(job, arms, method);
}

}  // namespace memplan::cli
