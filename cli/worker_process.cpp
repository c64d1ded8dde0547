#include "worker_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "installation.h"
#include "memplan/files.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int milliseconds_between_looks = 20;
// A longer order would add to the worker's memory, which is being measured.
constexpr std::ptrdiff_t max_requests_in_order = 4096;

constexpr const char* hint_for_other_inputs =
    " (--input gives only tensors. For a dict, a list or a number, save a request with torch.save "
    "and use --inputs)";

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

}  // namespace

WorkerProcess::WorkerProcess(const Job& job, const Variables& variables) : requests_(job) {
  const std::vector<std::string> command = command_for(job);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  }
  pid_ = start_process(command, variables, [&] {
    // When a shell exits, the kernel hangs up each of its process groups that has a stopped member.
    // In a group of its own, a stopped worker cannot bring that on the command.
    setpgid(0, 0);
    dup2(printed_.descriptor(), STDOUT_FILENO);
    dup2(printed_.descriptor(), STDERR_FILENO);
    dup2(ends[1], STDIN_FILENO);
    dup2(STDIN_FILENO, reply_channel);
  });
  close(ends[1]);
  replies_ = fdopen(ends[0], "r");
  send(job);
}

WorkerProcess::~WorkerProcess() {
  std::fclose(replies_);
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void WorkerProcess::throw_how_it_died() {
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  const std::string text = take_printed();
  throw Error("the model's process ended early: " + how_it_ended(status) +
              (text.empty() ? "" : "\n" + text));
}

std::string WorkerProcess::take_printed() {
  const std::string text = printed_.text();
  return text.substr(std::exchange(bytes_taken_, text.size()));
}

void WorkerProcess::wake() const {
  if (pid_ < 0) throw Error("the model's process has ended");
  kill(pid_, SIGCONT);
}

void WorkerProcess::send(const json& message) const {
  wake();
  const std::string line = to_line(message);
  ::send(fileno(replies_), line.data(), line.size(), MSG_NOSIGNAL);
}

json WorkerProcess::receive() {
  char* line = nullptr;
  std::size_t capacity = 0;
  const ssize_t length = getline(&line, &capacity, replies_);
  const std::unique_ptr<char, void (*)(void*)> owner(line, std::free);
  if (length <= 0 || line[length - 1] != '\n') throw_how_it_died();
  kill(pid_, SIGSTOP);
  json reply = json::parse(line);
  if (!reply.contains("error")) return reply;
  const std::string cause = reply["error"];
  if (!reply.contains("request")) throw Error(cause);
  const bool may_be_wrong_kind = !has_served_ && !reply["request"].is_number();
  throw RequestFailed("the model failed on the inputs " + requests_.describe(reply["request"]) +
                      ": " + cause + (may_be_wrong_kind ? hint_for_other_inputs : ""));
}

json WorkerProcess::ask(const json& order, const std::function<void()>& meanwhile) {
  send(order);
  for (pollfd replies{fileno(replies_), POLLIN};
       meanwhile && poll(&replies, 1, milliseconds_between_looks) == 0;) {
    meanwhile();
  }
  return receive();
}

void WorkerProcess::make_values_for(const Request& largest) {
  if (largest.is_number()) return;
  std::vector<std::int64_t> elements;
  for (const Shape& shape : largest.get<std::vector<Shape>>()) {
    elements.push_back(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
  }
  ask({{"do", "values"}, {"elements", elements}});
}

Served WorkerProcess::serve(const std::vector<Request>& requests, const std::vector<int>& threads,
                            bool hashes_outputs, const std::function<void()>& meanwhile) {
  Served served;
  json order = {{"do", "serve"}, {"threads", threads}, {"hash", hashes_outputs}};
  for (auto next = requests.begin(); next != requests.end();) {
    const auto first = next;
    next += std::min(max_requests_in_order, requests.end() - first);
    order["requests"] = json::array_t(first, next);
    const json reply = ask(order, meanwhile);
    has_served_ = true;
    for (const json& seconds : reply["seconds"]) served.seconds.push_back(seconds);
    for (const json& hash : reply["hashes"]) served.hashes.push_back(hash);
    served.wall_seconds += reply["wall_seconds"].get<double>();
    served.cpu_seconds += reply["cpu_seconds"].get<double>();
    served.faults += reply["faults"].get<double>();
  }
  return served;
}

std::vector<Plan> WorkerProcess::plans() {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/plans.json";
  ask({{"do", "save"}, {"path", path}});
  return load_plans(path);
}

}  // namespace memplan::cli
