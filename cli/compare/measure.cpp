#include "compare/measure.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>
#include <numeric>
#include <random>

#include "installation.h"
#include "memplan/error.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int min_checked_requests = 8;

json serve(std::uint64_t first, std::uint64_t count, bool hash) {
  return {{"first", first}, {"count", count}, {"hash", hash}};
}

class Comparison {
 public:
  Comparison(Job job, const std::vector<Arm>& arms) : job_(std::move(job)), workers_(arms.size()) {
    for (const Arm& arm : arms) results_.push_back({.arm = arm});
  }
  ~Comparison() { show(""); }

  std::vector<Measured> run(const Method& method) {
    each_arm("loading", [&](Measured& result, auto& worker) { worker = start(result); });
    each_arm("warming up", [&](Measured& result, auto& worker) {
      result.warm_up = worker->ask(serve(0, method.warm_up_requests, false));
      worker->ask({{"plans", false}});
    });
    // One more round than is counted: it is the first in which every plan is ready.
    const std::uint64_t count = requests_per_round(method);
    std::uint64_t next = method.warm_up_requests;
    each_arm("warming up", [&](Measured& result, auto& worker) {
      worker->ask(serve(next, count, false));
      result.before_rounds = worker->ask({{"plans", false}});
    });
    for (int round = 1; round <= method.rounds; ++round) {
      next += count;
      each_arm("round " + std::to_string(round) + " of " + std::to_string(method.rounds),
               [&](Measured& result, auto& worker) {
                 result.rounds.push_back(worker->ask(serve(next, count, false)));
               });
    }
    const json check = serve(next + count, std::max(min_checked_requests, 2 * job_.workers), true);
    each_arm("checking outputs", [&](Measured& result, auto& worker) {
      result.after_rounds = worker->ask({{"plans", true}});
      result.checks = {worker->ask(check), worker->ask(check)};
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

  // In a new order each time, so that no arm always follows the same one.
  template <class Step>
  void each_arm(const std::string& stage, Step step) {
    std::vector<std::size_t> order(results_.size());
    std::iota(order.begin(), order.end(), 0);
    if (!results_[0].warm_up.is_null()) std::shuffle(order.begin(), order.end(), random_);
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

  Worker start(Measured& result) const {
    const Arm& arm = result.arm;
    Job job = job_;
    job.use_memplan = arm.use_memplan;
    job.use_static_runtime = arm.use_static_runtime;
    Variables variables = arm.variables;
    variables["MEMPLAN_ENABLED"] = arm.use_memplan ? "1" : "0";  // An embedded model obeys this.
    for (const std::string& library :
         arm.libraries.empty() ? std::vector{std::string()} : arm.libraries) {
      if (!library.empty()) variables["LD_PRELOAD"] = preloading(library);
      auto worker = std::make_unique<WorkerProcess>(job, variables);
      result.loaded = worker->receive();
      // The loader skips a library that it cannot find, so only the process itself can tell.
      const json& malloc = result.loaded["malloc"];
      const std::filesystem::path serving = malloc["library"].get<std::string>();
      if (!library.empty() && serving.filename() != std::filesystem::path(library).filename())
        continue;
      if (arm.never_purges && !malloc["never_purges"].get<bool>()) {
        throw Error("the allocator ignored its tuning");
      }
      return worker;
    }
    result.status = "missing";
    result.problem = arm.libraries.front() + " is not installed, or does not replace malloc";
    return nullptr;
  }

  // Enough that every worker is busy for most of a round.
  std::uint64_t requests_per_round(const Method& method) const {
    std::vector<double> seconds = results_[0].warm_up["seconds"];
    std::ranges::sort(seconds);
    const double per_request = std::max(seconds[seconds.size() / 2], 1e-6) / job_.workers;
    return std::max<std::uint64_t>(job_.workers == 1 ? 2 : 4 * job_.workers,
                                   static_cast<std::uint64_t>(method.round_seconds / per_request));
  }

  Job job_;
  std::vector<Measured> results_;
  std::vector<Worker> workers_;
  std::mt19937_64 random_{job_.seed};
};

}  // namespace

std::vector<Measured> measure(const Job& job, const std::vector<Arm>& arms, const Method& method) {
  return Comparison(job, arms).run(method);
}

}  // namespace memplan::cli
