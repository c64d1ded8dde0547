#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <numeric>
#include <set>
#include <thread>

#include "compare/comparison.h"
#include "compare/statistics.h"

namespace memplan::cli {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr int min_checked_requests = 8;  // Over all of an arm's processes.
constexpr int usual_processes = 5;
constexpr int rounds_added_at_once = 6;
constexpr std::chrono::seconds max_repeated_start{10};

// The order "describe" gives the addresses of tensors and blocks that were made in turn. They are
// interleaved only if one allocator made both. On aarch64, LibTorch has its own for tensors.
bool malloc_serves_tensors(const json& addresses) {
  constexpr int min_changes = 8;
  std::map<std::uintptr_t, bool> is_tensor;
  for (const json& pair : addresses) {
    is_tensor[pair[0]] = true;
    is_tensor[pair[1]] = false;
  }
  int changes = 0;
  bool last = false;
  for (const auto& [address, kind] : is_tensor)
    changes += std::exchange(last, kind) != kind ? 1 : 0;
  return changes >= min_changes;
}

void check_malloc(const Measured& result, pid_t worker, const json& addresses) {
  const Arm& arm = result.arm;
  std::ostringstream maps;
  maps << std::ifstream(folder_of(worker) / "maps").rdbuf();
  if (!arm.malloc.empty() &&
      maps.str().find(std::filesystem::canonical(result.malloc).filename()) == std::string::npos) {
    throw Error("the model's process did not load " + result.malloc.string());
  }
  const bool tests_malloc = (!arm.malloc.empty() || arm.never_purges) && !arm.use_memplan;
  if (tests_malloc && !malloc_serves_tensors(addresses)) {
    throw Error("LibTorch takes its tensors from an allocator of its own, and not from malloc");
  }
}

class ModelComparison final : public Comparison {
 public:
  ModelComparison(Job job, const std::vector<Arm>& arms, const Method& method)
      : Comparison(arms, job.seed),
        job_(std::move(job)),
        requests_(job_),
        method_(method),
        threads_(job_.workers),
        running_(arms.size()) {
    std::iota(threads_.begin(), threads_.end(), 0);
  }

  int run_first_rounds() override {
    const auto start = Clock::now();
    start_processes();
    processes_ = processes_for((Clock::now() - start) / results().size());
    requests_in_round_ = requests_per_round();
    for (int process = 0; process < processes_; ++process) {
      if (process > 0) start_processes();
      take_turns(method_.rounds * (process + 1) / processes_ - rounds_);
    }
    return rounds_;
  }

  int run_more_rounds() override {
    if (processes_ > 1) start_processes();
    take_turns(rounds_added_at_once);
    return rounds_;
  }

  void finish() override {
    if (method_.idle_seconds == 0) return;
    each_arm("idling", [&](Measured&, std::size_t arm) { running_[arm].worker->wake(); });
    progress_.start_stage("idling, to see what memory each arm gives back");
    std::this_thread::sleep_for(std::chrono::duration<double>(method_.idle_seconds));
    each_arm("idling", [&](Measured& result, std::size_t arm) {
      result.processes.back().idle_bytes =
          read_resident(folder_of(running_[arm].worker->id())).bytes;
    });
  }

  std::vector<Plan> plans() override {
    return running_[1].worker ? running_[1].worker->plans() : std::vector<Plan>();
  }

  Subject subject() const override {
    return {{{"model", job_.function.empty() ? job_.model : job_.model + ":" + job_.function},
             {"inputs", job_.input_specs.empty() ? job_.input_files : job_.input_specs},
             {"optimize", job_.optimize},
             {"threads", description_["threads"]},
             {"libtorch", description_["libtorch"]},
             {"idle_seconds", method_.idle_seconds}},
            false,
            job_.workers};
  }

 private:
  // An arm's present process.
  struct Running {
    std::unique_ptr<WorkerProcess> worker;
    std::optional<PeakMeter> meter;
    double served_seconds = 0;
    bool splits_batches = false;
  };

  void give_up(std::size_t arm) override { running_[arm] = {}; }

  std::vector<Request> next_requests(std::uint64_t count) {
    std::vector<Request> requests;
    while (requests.size() < count) requests.push_back(requests_.at(requests_drawn_++));
    return requests;
  }

  Turn serve(Measured& result, std::size_t arm, const std::vector<Request>& requests) {
    Running& running = running_[arm];
    const auto start = Clock::now();
    const auto elapsed = [&] {
      return running.served_seconds + std::chrono::duration<double>(Clock::now() - start).count();
    };
    Resident latest;
    const auto look = [&] {
      latest = running.meter->sample();
      result.processes.back().curve.emplace_back(elapsed(), latest.anonymous_bytes);
    };
    Served served = running.worker->serve(requests, threads_, false, look);
    look();
    running.served_seconds = elapsed();
    return {std::move(served), latest};
  }

  // memplan's statistics and findings, once it has finished the plans that it has begun.
  json memplan_state(const Measured& result, std::size_t arm) {
    return result.arm.use_memplan ? running_[arm].worker->ask({{"do", "stats"}}) : json();
  }

  // Loading is not timed, so all arms load at once.
  void start_processes() {
    progress_.start_stage("loading the model for each arm, and warming up");
    each_arm("loading", [&](Measured& result, std::size_t arm) {
      Job job = job_;
      job.use_static_runtime = result.arm.use_static_runtime;
      running_[arm] = {};
      running_[arm].worker = std::make_unique<WorkerProcess>(job, result.variables);
      running_[arm].worker->send({{"do", "load"}});
    });
    each_arm("loading",
             [&](Measured& result, std::size_t arm) { finish_loading(result, running_[arm]); });
    const std::vector<Request> warm_up = next_requests(method_.warm_up_requests);
    each_arm("warming up", [&](Measured& result, std::size_t arm) {
      result.processes.back().warm_up = serve(result, arm, warm_up);
      memplan_state(result, arm);
    });
    default_leads_ = false;
  }

  void finish_loading(Measured& result, Running& running) {
    WorkerProcess& worker = *running.worker;
    worker.receive();
    // Blocks of a page's size share a size class with tensors, however those are aligned.
    description_ = worker.ask({{"do", "describe"}, {"pairs", 128}, {"bytes", 4096}});
    check_malloc(result, worker.id(), description_["addresses"]);
    worker.make_values_for(requests_.with(&InputSpec::Dim::high));
    // The meter starts before memplan does, so that its set-up counts towards its memory.
    const Resident resident = running.meter.emplace(folder_of(worker.id())).sample();
    result.processes.push_back({.loaded = resident,
                                .has_exact_peak = running.meter->is_exact(),
                                .curve = {{0, resident.anonymous_bytes}}});
    if (!result.arm.use_memplan) return;
    running.splits_batches = worker.ask({{"do", "enable"}, {"afresh", false}})["splits_batches"];
  }

  void take_turns(int rounds) {
    progress_.start_stage("rounds " + std::to_string(rounds_ + 1) + " to " +
                          std::to_string(rounds_ + rounds));
    // One round is not counted, because it is the first in which every plan is ready.
    std::vector<Request> requests = next_requests(requests_in_round_);
    each_arm("warming up", [&](Measured& result, std::size_t arm) {
      serve(result, arm, requests);
      json& before = result.processes.back().stats_before_turns;
      if (before.is_null()) before = memplan_state(result, arm)["stats"];
    });
    for (const int end = rounds_ + rounds; rounds_ < end; ++rounds_) {
      // A malloc that purges by the clock does so while its arm is stopped, as a service never is.
      // A few untimed requests bring its pages back.
      const std::vector<Request> untimed = next_requests(job_.workers);
      requests = next_requests(requests_in_round_);
      each_arm("round " + std::to_string(rounds_ + 1), [&](Measured& result, std::size_t arm) {
        serve(result, arm, untimed);
        result.processes.back().turns.push_back(serve(result, arm, requests));
      });
    }
    requests =
        next_requests(std::max(2 * job_.workers, (min_checked_requests - 1) / processes_ + 1));
    each_arm("checking outputs",
             [&](Measured& result, std::size_t arm) { conclude(result, arm, requests); });
    each_arm("checking outputs",
             [&](Measured& result, std::size_t arm) { measure_difference(result, arm, requests); });
  }

  void measure_difference(Measured& result, std::size_t arm, const std::vector<Request>& checked) {
    if (!running_[arm].splits_batches ||
        result.processes.back().hashes == results()[0].processes.back().hashes) {
      return;
    }
    const TemporaryFolder folder;
    Difference difference = result.difference.value_or(Difference());
    for (const Request& request : checked) {
      const auto dump = [&](std::size_t of_arm) {
        const std::string path = folder.path() + "/" + std::to_string(of_arm);
        running_[of_arm].worker->ask({{"do", "dump"}, {"request", request}, {"path", path}});
        return path;
      };
      difference.add(dump(arm), dump(0));
    }
    result.difference = difference;
  }

  // Memory is read first, because hashing outputs takes more of it.
  void conclude(Measured& result, std::size_t arm, const std::vector<Request>& checked) {
    ProcessRecord& record = result.processes.back();
    WorkerProcess& worker = *running_[arm].worker;
    record.peak_bytes = running_[arm].meter->peak_bytes();
    record.huge_page_bytes =
        read_figure(folder_of(worker.id()) / "smaps_rollup", "AnonHugePages:").value_or(0);
    if (const json state = memplan_state(result, arm); !state.is_null()) {
      record.stats = state["stats"];
      state["findings"].get_to(record.findings);
    }
    record.hashes.resize(2);
    for (auto& hashes : record.hashes) {
      std::ranges::copy(worker.serve(checked, threads_, true).hashes, std::back_inserter(hashes));
    }

    std::istringstream lines(worker.take_printed());
    for (std::string line; std::getline(lines, line);) {
      // A warning about a finding is left out, because the notes give the finding.
      const auto is_in_line = [&](const std::string& finding) {
        return line.find(finding.substr(0, finding.find(':'))) != std::string::npos;
      };
      if (std::ranges::any_of(record.findings, is_in_line) || !shown_.insert(line).second) continue;
      progress_.erase();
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
  const Requests requests_;
  const Method method_;
  std::vector<int> threads_;
  std::vector<Running> running_;
  json description_;
  int processes_ = 1;
  int rounds_ = 0;
  std::uint64_t requests_in_round_ = 0;
  std::uint64_t requests_drawn_ = 0;
  std::set<std::string> shown_;
};

}  // namespace

std::unique_ptr<Comparison> model_comparison(const Job& job, const std::vector<Arm>& arms,
                                             const Method& method) {
  return std::make_unique<ModelComparison>(job, arms, method);
}

}  // namespace memplan::cli
