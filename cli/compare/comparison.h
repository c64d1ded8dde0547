#pragma once

#include <functional>
#include <memory>
#include <random>

#include "compare/measured.h"
#include "progress.h"

namespace memplan::cli {

struct Method {
  int warm_up_requests = 0;
  int rounds = 0;  ///< Over all of an arm's processes. At first: more may be asked for.
  double round_seconds = 0.1;
  int processes = 0;         ///< For each arm, one after another. 0 chooses by what a start costs.
  double idle_seconds = 11;  ///< Just past the time after which memplan and jemalloc purge.
};

/// Measures several arms on one model or program. The arms take turns in rounds, so that a drift of
/// the machine's speed affects all alike. An arm that fails is marked and left out from then on.
/// If the default arm fails, the call throws Error: the subject or its inputs are the cause.
class Comparison {
 public:
  Comparison(const std::vector<Arm>& arms, std::uint64_t seed);
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;
  virtual ~Comparison() = default;

  /// Both return the number of rounds so far.
  virtual int run_first_rounds() = 0;
  virtual int run_more_rounds() = 0;
  /// Takes the figures that are taken only once.
  virtual void finish() {}
  /// Those of memplan's arm.
  virtual std::vector<Plan> plans() { return {}; }
  virtual Subject subject() const = 0;

  const std::vector<Measured>& results() const { return results_; }

 protected:
  /// Calls `step` for each arm that has not failed, in a new order each time, so that no arm always
  /// follows the same one. If it throws Error, that arm has failed.
  void each_arm(const std::string& stage, const std::function<void(Measured&, std::size_t)>& step);
  virtual void give_up(std::size_t /*arm*/) {}

  Progress progress_;
  /// The default arm goes first until it has worked once, so that a bad subject fails early.
  bool default_leads_ = true;

 private:
  std::vector<Measured> results_;
  std::mt19937_64 random_;
};

/// Each arm serves the same requests in processes of its own, one arm at a time, in short rounds.
std::unique_ptr<Comparison> model_comparison(const Job& job, const std::vector<Arm>& arms,
                                             const Method& method);

/// Each arm runs the whole program once in each round.
std::unique_ptr<Comparison> program_comparison(const std::vector<std::string>& command,
                                               const std::vector<Arm>& arms, const Method& method);

}  // namespace memplan::cli
