#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string/join.hpp>
#include <chrono>
#include <csignal>

#include "compare/comparison.h"
#include "exec/summary.h"
#include "memplan/error.h"
#include "observe/findings.h"

namespace memplan::cli {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr timespec time_between_looks{0, 20'000'000};
// An error quotes this much of the end of what the program printed.
constexpr std::size_t max_bytes_quoted = 2000;

double seconds_in(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

// Samples memory until the program and all its processes have ended. Returns its wait status.
int watch(pid_t program, Clock::time_point start, const sigset_t& child_signal,
          ProcessRecord& record) {
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  Turn& turn = record.turns.emplace_back();
  int program_status = 0;
  while (true) {
    int status = 0;
    rusage usage{};
    const pid_t ended = wait4(-1, &status, WNOHANG, &usage);
    if (ended < 0) return program_status;
    if (ended == 0) {
      const Resident now = read_resident_of_descendants();
      record.peak_bytes = std::max(record.peak_bytes, now.bytes);
      record.curve.emplace_back(elapsed(), now.anonymous_bytes);
      sigtimedwait(&child_signal, nullptr, &time_between_looks);
      continue;
    }
    turn.cpu_seconds += seconds_in(usage.ru_utime) + seconds_in(usage.ru_stime);
    turn.faults += static_cast<double>(usage.ru_minflt + usage.ru_majflt);
    record.peak_bytes = std::max<std::uint64_t>(record.peak_bytes, usage.ru_maxrss << 10);
    if (ended == program) {
      program_status = status;
      turn.seconds = {turn.wall_seconds = elapsed()};
    }
    if (turn.seconds.empty()) continue;
    // What it left running would disturb the next arm.
    for (const pid_t stray : children_of_this_process()) kill(stray, SIGKILL);
  }
}

void add_report(const ExecReport& report, ProcessRecord& record) {
  Stats sum;
  record.stats_before_turns = json::parse(sum.to_json());
  record.findings = obstacles_in(report);
  for (const ExecReport::Model& model : report.models) add_up(sum, model.status.stats);
  for (const Finding& one : report.findings) record.findings.push_back(detail::in_one_line(one));
  record.stats = json::parse(sum.to_json());
}

class ProgramComparison final : public Comparison {
 public:
  ProgramComparison(std::vector<std::string> command, const std::vector<Arm>& arms, int rounds)
      : Comparison(arms, 0), command_(std::move(command)), first_rounds_(rounds) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // So that a worker whose parent has gone still counts.
    std::signal(SIGCHLD, SIG_DFL);
  }

  // The first run fills the page cache, and whatever caches the program keeps in files.
  int run_first_rounds() override {
    progress_.start_stage("running the program once, to warm up");
    run(results()[0]);
    default_leads_ = false;
    while (rounds_ < first_rounds_) run_more_rounds();
    return rounds_;
  }

  int run_more_rounds() override {
    each_arm("round " + std::to_string(++rounds_),
             [&](Measured& result, std::size_t) { result.processes.push_back(run(result)); });
    return rounds_;
  }

  Subject subject() const override {
    std::vector<std::string> words;
    std::ranges::transform(command_, std::back_inserter(words), quoted_for_shell);
    return {.settings = {{"model", boost::join(command_, " ")}, {"inputs", json::array()}},
            .is_program = true,
            .command = boost::join(words, " ")};
  }

 private:
  ProcessRecord run(const Measured& result) const {
    const Variables& variables = result.variables;
    std::optional<ExecSession> session;
    if (result.arm.use_memplan) session.emplace();
    const Capture output;
    const Capture errors;
    sigset_t child_signal;
    sigset_t before;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, &before);
    const auto start = Clock::now();  // The program may run before this process does again.
    const pid_t program =
        start_process(command_, session ? session->added_to(variables) : variables, [&] {
          sigprocmask(SIG_SETMASK, &before, nullptr);
          dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
          dup2(output.descriptor(), STDOUT_FILENO);
          dup2(errors.descriptor(), STDERR_FILENO);
        });
    ProcessRecord record;
    const int status = watch(program, start, child_signal, record);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    if (status != 0) {
      const std::string text = errors.text();
      throw Error("the program failed: " + how_it_ended(status) + (text.empty() ? "" : "\n") +
                  text.substr(text.size() - std::min(text.size(), max_bytes_quoted)));
    }
    record.hashes = {{std::hash<std::string>()(output.text())}};
    if (session) add_report(session->report(), record);
    return record;
  }

  const std::vector<std::string> command_;
  const int first_rounds_;
  int rounds_ = 0;
};

}  // namespace

std::unique_ptr<Comparison> program_comparison(const std::vector<std::string>& command,
                                               const std::vector<Arm>& arms, const Method& method) {
  return std::make_unique<ProgramComparison>(command, arms, method.rounds);
}

}  // namespace memplan::cli
