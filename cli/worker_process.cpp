#include "worker_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <memory>
#include <utility>

#include "input_spec.h"
#include "installation.h"
#include "memplan/error.h"

namespace memplan::cli {
namespace {

constexpr int milliseconds_between_looks = 20;

// The package is the command's own, whether or not this Python has it installed.
constexpr const char* python_start =
    "import sys; sys.path.insert(0, sys.argv.pop()); import memplan; del sys.path[0]; "
    "from memplan._worker.main import main; main()";

std::vector<std::string> command_for(const Job& job) {
  if (job.function.empty()) return {worker_program(), "--job"};
  const auto package = python_package();
  if (!package)
    throw Error("an eager model needs a memplan that was built with its Python package");
  const std::string python = inherited("MEMPLAN_PYTHON");
  return {python.empty() ? "python3" : python, "-c", python_start, package->parent_path()};
}

nlohmann::json with_parsed_specs(const Job& job) {
  nlohmann::json message = job;
  message["inputs"] = nlohmann::json::array();
  for (const std::string& text : job.input_specs) {
    const InputSpec spec = parse_input_spec(text);
    nlohmann::json dims = nlohmann::json::array();
    for (const InputSpec::Dim dim : spec.dims) dims.push_back({dim.low, dim.high});
    message["inputs"].push_back({{"dtype", spec.dtype}, {"dims", dims}});
  }
  return message;
}

}  // namespace

WorkerProcess::WorkerProcess(const Job& job, const Variables& variables) {
  const std::vector<std::string> command = command_for(job);
  const nlohmann::json first_message = with_parsed_specs(job);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  }
  pid_ = start_process(command, variables, [&] {
    // The kernel hangs up a group that has a stopped member once its shell has gone.
    setpgid(0, 0);
    dup2(printed_.descriptor(), STDOUT_FILENO);
    dup2(printed_.descriptor(), STDERR_FILENO);
    dup2(ends[1], STDIN_FILENO);
    dup2(STDIN_FILENO, channel);
  });
  close(ends[1]);
  replies_ = fdopen(ends[0], "r");
  send(first_message);
}

WorkerProcess::~WorkerProcess() {
  std::fclose(replies_);
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void WorkerProcess::fail() {
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  const std::string text = printed();
  throw Error("the model's process ended early: " + how_it_ended(status) +
              (text.empty() ? "" : "\n" + text));
}

void WorkerProcess::send(const nlohmann::json& message) const {
  const std::string line = to_line(message);
  ::send(fileno(replies_), line.data(), line.size(), MSG_NOSIGNAL);
}

void WorkerProcess::wake() const {
  kill(pid_, SIGCONT);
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

nlohmann::json WorkerProcess::ask(const nlohmann::json& order,
                                  const std::function<void()>& meanwhile) {
  wake();
  send(order);
  for (pollfd replies{fileno(replies_), POLLIN};
       meanwhile && poll(&replies, 1, milliseconds_between_looks) == 0;) {
    meanwhile();
  }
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
