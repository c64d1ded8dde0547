#include "exec/signals.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "exec/signal_witness.h"

namespace memplan::cli {

int run_and_relay_signals(const std::vector<std::string>& command, const Variables& variables,
                          const std::function<void()>& meanwhile) {
  sigset_t relayed;
  sigset_t before;
  sigfillset(&relayed);
  for (const int job_control : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&relayed, job_control);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  const pid_t program =
      start_process(command, variables, [&] { sigprocmask(SIG_SETMASK, &before, nullptr); });
  // A signal to the process group, as from the terminal, reaches the program by itself. Only the
  // inner witness gets that one. Both get a signal to all that are named memplan, which is passed
  // on.
  const SignalWitness outer(false);
  const SignalWitness inner(true);
  while (true) {
    // As a container's first process, the command also inherits all orphans, and must reap them.
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == program) return status;
    }
    siginfo_t signal{};
    const timespec second{1, 0};
    if (sigtimedwait(&relayed, &signal, &second) > 0 && signal.si_signo != SIGCHLD) {
      const bool reached_group = inner.also_got(signal);
      const bool was_by_name = outer.also_got(signal);
      if (!reached_group || was_by_name || getpgid(program) != getpgrp())
        kill(program, signal.si_signo);
    }
    meanwhile();
  }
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
    // The first process of a PID namespace cannot kill itself, so it reports as a shell would.
    std::exit(exit_signal_base + WTERMSIG(status));
  }
  std::exit(WEXITSTATUS(status));
}

}  // namespace memplan::cli
