#include "worker/server.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <sys/resource.h>

#include <chrono>
#include <ctime>

namespace memplan::cli {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::uint64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

}  // namespace

Server::Server(const Job& job, Model& model, const Requests& requests)
    : requests_(requests), barrier_(job.workers) {
  if (job.use_memplan) {
    memory_ = model.own_memory();
    opens_runs_ = !memory_;
    if (opens_runs_) memory_ = std::make_shared<ModelMemory>(Options{.name = model.name()});
  }
  for (int worker = 0; worker < job.workers; ++worker) forwards_.push_back(model.make_forward());
  for (int worker = 1; worker < job.workers; ++worker) {
    threads_.emplace_back([this, worker] {
      at::init_num_threads();
      while (barrier_.arrive_and_wait(), !stopping_) take_requests(forwards_[worker]);
    });
  }
}

Server::~Server() {
  stopping_ = true;
  barrier_.arrive_and_wait();
}

void Server::take_requests(const Model::Forward& forward) {
  const c10::NoGradGuard no_gradients;
  try {
    for (std::uint64_t index = 0; (index = taken_++) < seconds_.size();) {
      const Arguments arguments = requests_.at(first_ + index);
      const auto start = Clock::now();
      Run run = opens_runs_ ? memory_->run(arguments) : Run();
      c10::IValue output = call(forward, arguments);
      run.close();
      if (hashes_.empty()) output = c10::IValue();  // Freeing the output is part of a request.
      seconds_[index] = seconds_since(start);
      if (!hashes_.empty()) hashes_[index] = hash_output(output);
    }
  } catch (...) {
    std::call_once(failed_, [this] { failure_ = std::current_exception(); });
  }
  barrier_.arrive_and_wait();
}

nlohmann::json Server::serve(std::uint64_t first, std::uint64_t count, bool hash_outputs) {
  first_ = first;
  seconds_.assign(count, 0);
  hashes_.assign(hash_outputs ? count : 0, 0);
  taken_ = 0;
  const std::uint64_t faults_before = page_faults();
  const std::clock_t cpu_start = std::clock();
  const auto start = Clock::now();
  barrier_.arrive_and_wait();
  take_requests(forwards_[0]);
  const double wall_seconds = seconds_since(start);
  const std::uint64_t faults = page_faults() - faults_before;
  if (failure_) std::rethrow_exception(failure_);
  return {{"wall_seconds", wall_seconds},
          {"faults", faults},
          {"cpu_seconds", static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC},
          {"seconds", seconds_},
          {"hashes", hashes_}};
}

}  // namespace memplan::cli
