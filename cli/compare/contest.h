#pragma once

#include <functional>
#include <memory>
#include <random>

#include "compare/measured.h"
#include "job.h"

namespace memplan::cli {

struct Method {
  int warm_up_requests = 0;
  int rounds = 0;  ///< Over all of an arm's processes. At first: more may be asked for.
  double round_seconds = 0.1;
  int processes = 0;         ///< For each arm, one after another. 0 chooses by what a start costs.
  double idle_seconds = 11;  ///< Just past the time after which memplan and jemalloc purge.
};

/// Has the arms take turns. Each call throws Error if the default arm fails: then the model, the
/// program or the inputs are the cause.
class Contest {
 public:
  Contest(const std::vector<Arm>& arms, std::uint64_t seed);
  Contest(const Contest&) = delete;
  Contest& operator=(const Contest&) = delete;
  virtual ~Contest();

  virtual void run_first_rounds() = 0;
  virtual void run_more_rounds() = 0;
  /// Takes the figures that are taken only once.
  virtual void finish() {}
  /// The text of a plan file from memplan's arm, or nothing.
  virtual std::string plans() { return {}; }
  virtual Subject subject() const = 0;

  const std::vector<Measured>& results() const { return results_; }

 protected:
  /// Calls `step` for each arm that has not failed, in a new order each time, so that no arm always
  /// follows the same one. If it throws Error, that arm has failed.
  void each_arm(const std::string& stage, const std::function<void(Measured&, std::size_t)>& step);
  virtual void give_up(std::size_t /*arm*/) {}
  const Variables& variables_for(std::size_t arm) const { return variables_[arm]; }
  static void show(const std::string& progress);

  bool default_leads_ = true;  ///< Until it has worked once.

 private:
  std::vector<Measured> results_;
  std::vector<Variables> variables_;
  std::mt19937_64 random_;
};

/// Each arm serves the same requests in processes of its own, one arm at a time, in short rounds.
std::unique_ptr<Contest> model_contest(const Job& job, const std::vector<Arm>& arms,
                                       const Method& method);

/// Each arm runs the whole program once in each round.
std::unique_ptr<Contest> program_contest(const std::vector<std::string>& command,
                                         const std::vector<Arm>& arms, const Method& method);

}  // namespace memplan::cli
