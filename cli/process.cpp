#include "process.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>

#include "memplan/error.h"

namespace memplan::cli {

pid_t start_process(std::vector<std::string> command, const Variables& variables,
                    const std::function<void()>& prepare) {
  const pid_t child = fork();
  if (child < 0) throw Error(std::string("cannot start a process: ") + std::strerror(errno));
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // SIGKILL is the one signal that cannot be passed on.
  prepare();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int cause = errno;
  std::cerr << "memplan: cannot run " << command[0] << ": " << std::strerror(cause) << '\n';
  _exit(cause == ENOENT ? exit_not_found : exit_not_executable);
}

std::string quoted_for_shell(const std::string& word) {
  const bool is_plain =
      !word.empty() && boost::all(word, boost::is_alnum() || boost::is_any_of("%+,-./:@_"));
  return is_plain ? word : "'" + boost::replace_all_copy(word, "'", "'\\''") + "'";
}

std::string how_it_ended(int status) {
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : "exit status " + std::to_string(WEXITSTATUS(status));
}

Capture::Capture() : file_(memfd_create("printed", MFD_CLOEXEC)) {
  if (file_ < 0)
    throw Error(std::string("cannot create a file in memory: ") + std::strerror(errno));
}

Capture::~Capture() {
  close(file_);
}

std::string Capture::text() const {
  std::string text(std::max<off_t>(lseek(file_, 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(file_, text.data(), text.size(), 0), 0));
  return text;
}

// A container whose root is read-only still has /dev/shm.
TemporaryFolder::TemporaryFolder() {
  for (const std::string& place :
       {inherited("TMPDIR"), std::string("/tmp"), std::string("/dev/shm")}) {
    if (place.empty()) continue;
    path_ = std::filesystem::absolute(place) / "memplan-XXXXXX";
    if (mkdtemp(path_.data()) != nullptr) return;
  }
  throw Error("cannot make a folder in /tmp or /dev/shm. Set TMPDIR to a writable folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string inherited(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

}  // namespace memplan::cli
