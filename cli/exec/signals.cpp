#include "exec/signals.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

namespace memplan::cli {

// The terminal signals the program itself, so those are not passed on.
int run_and_relay_signals(const std::vector<std::string>& command, const Variables& variables) {
  sigset_t relayed;
  sigset_t before;
  sigfillset(&relayed);
  for (const int job_control : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&relayed, job_control);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  const pid_t program =
      start_process(command, variables, [&] { sigprocmask(SIG_SETMASK, &before, nullptr); });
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

void end_as(int status) {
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

}  // namespace memplan::cli
