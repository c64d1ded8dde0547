#include "worker/server.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <sys/resource.h>

#include <boost/container_hash/hash.hpp>
#include <chrono>
#include <ctime>
#include <latch>
#include <mutex>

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

void hash_into(std::size_t& hash, const c10::IValue& output) {
  output.visit([&](const c10::IValue& part) {
    if (part.isTensor() && part.toTensor().defined()) {
      const at::Tensor& tensor = part.toTensor();
      const at::Tensor dense = (tensor.has_storage() ? tensor : tensor.to_dense()).contiguous();
      boost::hash_range(hash, dense.sizes().begin(), dense.sizes().end());
      boost::hash_combine(hash, std::hash<std::string_view>()(
                                    {static_cast<const char*>(dense.data_ptr()), dense.nbytes()}));
    } else if (part.isScalar() || part.isString()) {
      boost::hash_combine(hash, c10::IValue::hash(part));
    }
    return false;
  });
}

}  // namespace

nlohmann::json Server::serve(const nlohmann::json& order, const Model& model,
                             const ArgumentSource& source, ModelMemory* memory,
                             BatchSplitter* splitter) {
  const nlohmann::json& requests = order["requests"];
  const std::vector<int> numbers = order["threads"];
  std::vector<double> seconds(requests.size());
  std::vector<std::size_t> hashes(order["hash"] ? requests.size() : 0);
  std::atomic<std::size_t> taken = 0;
  std::once_flag failed;
  nlohmann::json failure;
  std::latch together(std::ssize(numbers));
  const auto take_requests = [&](int thread) {
    const c10::NoGradGuard no_gradients;
    together.arrive_and_wait();
    std::size_t index = 0;
    try {
      while ((index = taken++) < requests.size()) {
        const Arguments arguments = source.arguments_of(requests[index]);
        const auto start = Clock::now();
        Run run = memory != nullptr && splitter == nullptr ? memory->run(arguments) : Run();
        c10::IValue output =
            splitter != nullptr ? splitter->forward(arguments) : forwards_.at(thread)(arguments);
        run.close();
        if (!hashes.empty()) hash_into(hashes[index], output);
        output = c10::IValue();  // Freeing the output is part of a request.
        seconds[index] = seconds_since(start);
      }
    } catch (const std::exception& error) {
      taken = requests.size();
      std::call_once(failed,
                     [&] { failure = {{"error", cause_of(error)}, {"request", requests[index]}}; });
    }
  };
  for (const int number : numbers) {
    if (!forwards_.contains(number)) forwards_[number] = model.make_forward();
    if (number > 0) threads_.try_emplace(number, 1, -1, at::init_num_threads);
  }

  const std::uint64_t faults_before = page_faults();
  const std::clock_t cpu_start = std::clock();
  const auto start = Clock::now();
  for (const int number : numbers) {
    if (number > 0) threads_.at(number).run([&, number] { take_requests(number); });
  }
  if (numbers[0] == 0) take_requests(0);
  for (auto& [number, thread] : threads_) thread.waitWorkComplete();
  if (!failure.is_null()) return failure;
  return {{"wall_seconds", seconds_since(start)},
          {"faults", page_faults() - faults_before},
          {"cpu_seconds", static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC},
          {"seconds", seconds},
          {"hashes", hashes}};
}

}  // namespace memplan::cli
