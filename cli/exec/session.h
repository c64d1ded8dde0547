#pragma once

#include <set>

#include "observe/model_status.h"
#include "process.h"

namespace memplan::cli {

/// What the processes of one program said.
struct ExecReport {
  struct Model {
    detail::ModelStatus status;
    int processes = 0;
  };

  std::vector<Model> models;  ///< The busiest first.
  std::set<std::string> refusals;
  bool has_libtorch = false;
};

/// Sums the counts, and keeps the most of the rest.
void add_up(Stats& sum, const Stats& part);

/// Has a program's models planned, and keeps what they report until it is destroyed.
class ExecSession {
 public:
  ExecSession();
  ExecSession(const ExecSession&) = delete;
  ExecSession& operator=(const ExecSession&) = delete;
  ~ExecSession();

  /// The variables to run the program with.
  Variables added_to(Variables variables) const;
  ExecReport report() const;

 private:
  std::string folder_;
};

}  // namespace memplan::cli
