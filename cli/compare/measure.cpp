#include "compare/measure.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <memory>
#include <numeric>
#include <random>

#include "compare/statistics.h"
#include "mallocs.h"
#include "memplan/error.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int min_checked_requests = 8;
constexpr int usual_processes = 5;
constexpr std::chrono::seconds max_repeated_start{10};

json serve(std::uint64_t first, std::uint64_t count, bool hash) {
  return {{"do", "serve"}, {"first", first}, {"count", count}, {"hash", hash}};
}

class Comparison {
 public:
  Comparison(Job job, const std::vector<Arm>& arms, const Method& method)
      : job_(std::move(job)), method_(method), workers_(arms.size()) {
    for (const Arm& arm : arms) results_.push_back({.arm = arm});
  }
  ~Comparison() { show(""); }

  std::vector<Measured> run() {
    const auto start = std::chrono::steady_clock::now();
    start_processes();
    const int processes =
        processes_for((std::chrono::steady_clock::now() - start) / results_.size());
    const std::uint64_t count = requests_per_round();
    for (int process = 0; process < processes; ++process) {
      if (process > 0) start_processes();
      take_turns(method_.rounds * process / processes, method_.rounds * (process + 1) / processes,
                 count);
    }
    const json check = serve(next_request_, std::max(min_checked_requests, 2 * job_.workers), true);
    each_arm("checking outputs", [&](Measured& result, Worker& worker) {
      result.checks = {worker->ask(check), worker->ask(check)};
      if (method_.fetch_plans && &result == &results_[1]) {
        result.plans = worker->ask({{"do", "plans"}});
      }
      show("");
      std::cerr << worker->printed();
    });
    return std::move(results_);
  }

 private:
  using Worker = std::unique_ptr<WorkerProcess>;

  static void show(const std::string& progress) {
    if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << progress << std::flush;
  }

  // In a new order each time, so that no arm always follows the same one. At first the default
  // leads, because a bad model or input fails there.
  template <class Step>
  void each_arm(const std::string& stage, Step step) {
    std::vector<std::size_t> order(results_.size());
    std::iota(order.begin(), order.end(), 0);
    if (next_request_ > 0) std::shuffle(order.begin(), order.end(), random_);
    for (const std::size_t index : order) {
      Measured& result = results_[index];
      if (result.status != "ok") continue;
      show(stage + ": " + result.arm.name);
      try {
        step(result, workers_[index]);
      } catch (const Error& error) {
        if (index == 0) throw;
        result.status = "failed";
        result.problem = error.what();
        workers_[index].reset();
      }
    }
  }

  // Loading is not timed, so all arms load at once.
  void start_processes() {
    each_arm("loading", [&](Measured& result, Worker& worker) {
      worker.reset();
      worker = launch(result.arm);
    });
    each_arm("loading", [&](Measured& result, Worker& worker) { prove_arm(result, worker); });
    each_arm("warming up", [&](Measured& result, Worker& worker) {
      result.processes.back().warm_up =
          worker->ask(serve(next_request_, method_.warm_up_requests, false));
      worker->ask({{"do", "stats"}});
    });
    next_request_ += method_.warm_up_requests;
  }

  void take_turns(int first_round, int end_round, std::uint64_t count) {
    // One more round than is counted: it is the first in which every plan is ready.
    each_arm("warming up", [&](Measured& result, Worker& worker) {
      worker->ask(serve(next_request_, count, false));
      result.processes.back().stats_before_rounds = worker->ask({{"do", "stats"}});
    });
    next_request_ += count;
    for (int round = first_round; round < end_round; ++round, next_request_ += count) {
      each_arm("round " + std::to_string(round + 1) + " of " + std::to_string(method_.rounds),
               [&](Measured& result, Worker& worker) {
                 const json reply = worker->ask(serve(next_request_, count, false));
                 result.processes.back().rounds.push_back(reply);
               });
    }
    each_arm("reading statistics", [&](Measured& result, Worker& worker) {
      result.processes.back().stats_after_rounds = worker->ask({{"do", "stats"}});
    });
  }

  Worker launch(const Arm& arm) const {
    Job job = job_;
    job.use_memplan = arm.use_memplan;
    job.use_static_runtime = arm.use_static_runtime;
    Variables variables = arm.variables;
    variables["MEMPLAN_ENABLED"] = arm.use_memplan ? "1" : "0";  // An embedded model obeys this.
    if (!arm.libraries.empty()) variables["LD_PRELOAD"] = preloading(arm.libraries.front(), preloads_but_mallocs());
    return std::make_unique<WorkerProcess>(job, variables);
  }

  // The loader skips a library that it cannot find, so only the process itself can tell.
  void prove_arm(Measured& result, Worker& worker) const {
    std::vector<std::string>& libraries = result.arm.libraries;
    const auto file_name = [](const std::string& path) {
      return std::filesystem::path(path).filename();
    };
    json loaded = worker->receive();
    while (!libraries.empty() &&
           file_name(loaded["malloc"]["library"]) != file_name(libraries[0])) {
      worker.reset();
      if (libraries.size() == 1) {
        result.status = "missing";
        result.problem = libraries[0] + " is not installed, or does not replace malloc";
        return;
      }
      libraries.erase(libraries.begin());
      worker = launch(result.arm);
      loaded = worker->receive();
    }
    if (result.arm.never_purges && !loaded["malloc"]["never_purges"].get<bool>()) {
      throw Error("the allocator ignored its tuning");
    }
    result.processes.push_back({.loaded = std::move(loaded)});
  }

  int processes_for(std::chrono::duration<double> start_of_an_arm) const {
    if (method_.processes > 0) return method_.processes;
    const bool affordable = start_of_an_arm < max_repeated_start;
    return affordable && method_.rounds >= 2 * usual_processes ? usual_processes : 1;
  }

  // Enough that every worker is busy for most of a round.
  std::uint64_t requests_per_round() const {
    const double typical = percentile(results_[0].processes[0].warm_up["seconds"], 0.5);
    const double per_request = std::max(typical, 1e-6) / job_.workers;
    return std::max<std::uint64_t>(job_.workers == 1 ? 2 : 4 * job_.workers,
                                   static_cast<std::uint64_t>(method_.round_seconds / per_request));
  }

  Job job_;
  Method method_;
  std::vector<Measured> results_;
  std::vector<Worker> workers_;
  std::uint64_t next_request_ = 0;
  std::mt19937_64 random_{job_.seed};
};

}  // namespace

std::vector<Measured> measure(const Job& job, const std::vector<Arm>& arms, const Method& method) {
  return Comparison(job, arms, method).run();
}

}  // namespace memplan::cli
