#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "commands.h"
#include "exec_report.h"
#include "installation.h"
#include "memplan/error.h"
#include "units.h"

namespace memplan::cli {
namespace {

constexpr int not_found = 127;
constexpr int not_executable = 126;

[[noreturn]] void become(std::vector<std::string> command, const sigset_t& signal_mask) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // SIGKILL is the one signal that cannot be passed on.
  sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int cause = errno;
  std::cerr << "memplan: cannot run " << command[0] << ": " << std::strerror(cause) << '\n';
  _exit(cause == ENOENT ? not_found : not_executable);
}

// Returns the wait status. The terminal signals the program itself, so those are not passed on.
int run_and_relay_signals(const std::vector<std::string>& command) {
  sigset_t relayed;
  sigset_t before;
  sigfillset(&relayed);
  for (const int job_control : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&relayed, job_control);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  const pid_t program = fork();
  if (program < 0) throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  if (program == 0) become(command, before);
  int status = 0;
  while (waitpid(program, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&relayed, &signal) > 0 && signal.si_signo != SIGCHLD &&
        signal.si_code != SI_KERNEL) {
      kill(program, signal.si_signo);
    }
  }
  return status;
}

void print_model(const nlohmann::json& model) {
  const nlohmann::json& stats = model.at("stats");
  std::cerr << "memplan: " << model.at("name").get<std::string>() << ": " << stats["runs"]
            << " runs, " << stats["runs_replayed"] << " replayed, "
            << percent(planned_share(stats["planned_bytes"], stats["unplanned_bytes"]))
            << " of bytes planned, arena " << megabytes(stats["arena_bytes"]) << ", "
            << stats["deviations"] << " deviations";
  if (stats["waits"] > 0 || stats["refusals"] > 0) {
    std::cerr << ", " << stats["waits"] << " waits of " << fixed(stats["wait_seconds"], 2)
              << " s in all, " << stats["refusals"] << " refusals";
  }
  std::cerr << '\n';
}

void print_summary(const std::string& report_path) {
  std::set<char> kinds;
  std::set<std::string> refusals;
  std::ifstream report(report_path);
  for (std::string line; std::getline(report, line);) {
    kinds.insert(line[0]);
    if (line[0] == detail::exec_refused) refusals.insert(line.substr(1));
    if (line[0] != detail::exec_model) continue;
    const auto model = nlohmann::json::parse(line.substr(1), nullptr, false);
    if (model.is_object()) print_model(model);  // A full disk can cut a line short.
  }
  for (const auto& reason : refusals)
    std::cerr << "memplan: nothing was planned: " << reason << '\n';
  if (kinds.empty()) {
    std::cerr << "memplan: nothing was planned: the program used no shared LibTorch\n";
  } else if (kinds.contains(detail::exec_attached) && !kinds.contains(detail::exec_model)) {
    std::cerr << (kinds.contains(detail::exec_finished)
                      ? "memplan: nothing was planned: the program made no TorchScript call\n"
                      : "memplan: no summary: the program ended without running exit handlers\n");
  }
}

[[noreturn]] void end_as(int status) {
  if (WIFSIGNALED(status)) {
    const rlimit no_core{};  // The program has left its own.
    setrlimit(RLIMIT_CORE, &no_core);
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    std::signal(WTERMSIG(status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
    std::raise(WTERMSIG(status));
  }
  std::exit(WEXITSTATUS(status));
}

void exec(const std::vector<std::string>& command) {
  setenv("LD_PRELOAD", preloading(preload_library()).c_str(), 1);
  std::string report = std::filesystem::temp_directory_path() / "memplan-exec-XXXXXX";
  if (close(mkstemp(report.data())) != 0) throw Error("cannot create " + report);
  setenv(detail::exec_report_variable, report.c_str(), 1);
  const int status = run_and_relay_signals(command);
  print_summary(report);
  unlink(report.c_str());
  end_as(status);
}

}  // namespace

void add_exec_command(CLI::App& app, const std::vector<std::string>& program) {
  app.add_subcommand("exec", "Run an unmodified program, and plan its TorchScript calls")
      ->footer("memplan exec -- COMMAND [ARGUMENT...]")
      ->allow_extras()
      ->callback([&program] {
        if (program.empty()) throw Error("give a program to run: memplan exec -- COMMAND");
        exec(program);
      });
}

}  // namespace memplan::cli
