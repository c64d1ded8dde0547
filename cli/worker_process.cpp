#include "worker_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <memory>
#include <utility>

#include "installation.h"
#include "memplan/error.h"

namespace memplan::cli {

WorkerProcess::WorkerProcess(const Job& job, const Variables& variables) {
  const std::string program = worker_program();
  const std::string argument = to_line(job);
  std::array<int, 2> ends{};
  printed_ = memfd_create("printed", MFD_CLOEXEC);
  if (printed_ >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0) {
    pid_ = fork();
  }
  if (pid_ < 0) {
    throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  }
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The kernel hangs up a group that has a stopped member once its shell has gone.
    setpgid(0, 0);
    dup2(printed_, STDOUT_FILENO);
    dup2(printed_, STDERR_FILENO);
    dup2(ends[1], STDIN_FILENO);
    dup2(STDIN_FILENO, channel);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    execl(program.c_str(), program.c_str(), argument.c_str(), nullptr);
    std::perror(program.c_str());
    _exit(127);
  }
  close(ends[1]);
  replies_ = fdopen(ends[0], "r");
}

WorkerProcess::~WorkerProcess() {
  std::fclose(replies_);
  close(printed_);
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string WorkerProcess::printed() const {
  std::string text(std::max<off_t>(lseek(printed_, 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(printed_, text.data(), text.size(), 0), 0));
  return text;
}

void WorkerProcess::fail() {
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  const std::string how = WIFSIGNALED(status)
                              ? strsignal(WTERMSIG(status))
                              : "exit status " + std::to_string(WEXITSTATUS(status));
  const std::string text = printed();
  throw Error("the model's process ended early: " + how + (text.empty() ? "" : "\n" + text));
}

nlohmann::json WorkerProcess::receive() {
  char* line = nullptr;
  std::size_t capacity = 0;
  const ssize_t length = getline(&line, &capacity, replies_);
  const std::unique_ptr<char, void (*)(void*)> owner(line, std::free);
  if (length <= 0 || line[length - 1] != '\n') fail();
  nlohmann::json reply = nlohmann::json::parse(line);
  if (reply.contains("error")) throw Error(reply["error"].get<std::string>());
  return reply;
}

nlohmann::json WorkerProcess::ask(const nlohmann::json& order) {
  const std::string line = to_line(order);
  kill(pid_, SIGCONT);
  send(fileno(replies_), line.data(), line.size(), MSG_NOSIGNAL);
  nlohmann::json reply = receive();
  kill(pid_, SIGSTOP);
  return reply;
}

nlohmann::json run_job(const Job& job) {
  WorkerProcess worker(job);
  nlohmann::json reply = worker.receive();
  std::cerr << worker.printed();
  return reply;
}

}  // namespace memplan::cli
