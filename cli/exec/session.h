#pragma once

#include <set>

#include "observe/report.h"
#include "process.h"

namespace memplan::cli {

/// What the processes of one program said.
struct ExecReport {
  struct Model {
    detail::ModelStatus status;
    std::set<int> processes;
  };

  std::vector<Model> models;  ///< The busiest first.
  std::vector<Finding> findings;
  std::set<std::string> refusals;
  std::set<std::string> found_requests;
  bool has_libtorch = false;
};

/// Sums the counts, and keeps the most of the rest.
void add_up(Stats& sum, const Stats& part);

/// One run of a program under memplan. It gives the variables that load memplan into the program,
/// and adds up what the program's processes report.
class ExecSession {
 public:
  ExecSession() { collect(); }  // So that the reports outlast their processes.
  ExecSession(const ExecSession&) = delete;
  ExecSession& operator=(const ExecSession&) = delete;
  ~ExecSession() { reports_.leave(); }

  /// The variables to run the program with.
  Variables added_to(Variables variables) const;
  /// Adds up the reports of processes that have ended, and returns those of the rest.
  std::vector<detail::Report> collect();
  /// What the processes have said so far, without their models and findings.
  const ExecReport& events();
  ExecReport report();

 private:
  TemporaryFolder folder_;
  ExecReport events_;
  std::streamoff bytes_read_ = 0;  // Of the file of events.
  detail::Reports reports_{detail::linux_system()};
  std::map<std::string, ExecReport::Model> ended_;  // By label.
  std::vector<detail::Report> latest_ended_;        // For their findings.
};

}  // namespace memplan::cli
