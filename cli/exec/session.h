#pragma once

#include <set>

#include "observe/model_status.h"
#include "process.h"

namespace memplan::cli {

/// What the processes of one program said.
struct ExecReport {
  struct Model {
    detail::ModelStatus status;
    std::set<int> processes;
  };

  std::vector<Model> models;  ///< The busiest first.
  std::set<std::string> refusals;
  std::set<std::string> found_requests;
  bool has_libtorch = false;
};

/// Sums the counts, and keeps the most of the rest.
void add_up(Stats& sum, const Stats& part);

/// One run of a program under memplan. It gives the variables that load memplan into the program,
/// and owns the folder in which the program's processes leave their statistics.
class ExecSession {
 public:
  /// The variables to run the program with.
  Variables added_to(Variables variables) const;
  /// Adds up the files of models that have ended, and removes them, so that they do not pile up.
  void collect_ended();
  ExecReport report();

 private:
  TemporaryFolder folder_;
  std::map<std::string, ExecReport::Model> ended_;  // By label.
};

}  // namespace memplan::cli
