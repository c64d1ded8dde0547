#include "exec/signal_witness.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

namespace memplan::cli {
namespace {

[[noreturn]] void answer_questions(int socket) {
  for (siginfo_t asked{}; recv(socket, &asked, sizeof asked, 0) > 0;) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, asked.si_signo);
    siginfo_t got{};
    const timespec no_wait{};
    const bool answer = sigtimedwait(&only, &got, &no_wait) > 0 && got.si_pid == asked.si_pid;
    send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

SignalWitness::SignalWitness(bool shares_group) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    answer_questions(ends[1]);
  }
  if (pid_ > 0 && !shares_group) setpgid(pid_, pid_);
  close(ends[1]);
  socket_ = ends[0];
}

SignalWitness::~SignalWitness() {
  if (socket_ < 0) return;
  shutdown(socket_, SHUT_RDWR);
  close(socket_);
  continue_if_stopped();
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
}

// Its group may have been stopped, and only the command continued.
void SignalWitness::continue_if_stopped() const {
  siginfo_t state{};
  if (pid_ > 0 && waitid(P_PID, pid_, &state, WSTOPPED | WNOHANG) == 0 && state.si_pid == pid_) {
    kill(pid_, SIGCONT);
  }
}

bool SignalWitness::also_got(const siginfo_t& signal) const {
  continue_if_stopped();
  bool answer = false;
  return send(socket_, &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
         recv(socket_, &answer, sizeof answer, 0) > 0 && answer;
}

}  // namespace memplan::cli
