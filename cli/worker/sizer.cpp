#include "worker/sizer.h"

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>

#include <chrono>
#include <deque>
#include <future>
#include <semaphore>
#include <thread>

#include "memplan/error.h"
#include "memplan/planner.h"
#include "memplan/tracing_allocator.h"
#include "worker/channel.h"
#include "worker/requests.h"

namespace memplan::cli {
namespace {

// A thread that does one task at a time, while the caller waits.
class Worker {
 public:
  explicit Worker(Model& model) : forward(model.make_forward()) {}
  ~Worker() {
    task_ = {};
    has_task_.release();
  }

  void carry_out(std::function<void()> task) {
    task_ = std::packaged_task<void()>(std::move(task));
    std::future<void> done = task_.get_future();
    has_task_.release();
    done.get();
  }

  const Model::Forward forward;

 private:
  void work() {
    at::init_num_threads();
    const c10::NoGradGuard no_gradients;
    while (has_task_.acquire(), task_.valid()) std::exchange(task_, {})();
  }

  std::packaged_task<void()> task_;  // None ends the thread.
  std::binary_semaphore has_task_{0};
  std::jthread thread_{[this] { work(); }};
};

// A request is a list of shapes, or the index of one of the job's files.
class Sizer {
 public:
  explicit Sizer(const Job& job) : model_(load_model(job)), requests_(job, *model_) {
    if (model_->own_memory())
      throw Error("the model has an embedded plan. Size the original model");
  }

  // The workers take turns, so that each has caches and a heap of its own, as in a service.
  void carry_out_orders() {
    std::deque<Worker> workers;
    workers.emplace_back(*model_);
    for (std::size_t turn = 0; const auto order = next_order(); ++turn) {
      const std::string task = order->at("do");
      if (task == "add_worker") {
        workers.emplace_back(*model_);
        reply(nlohmann::json::object());
      } else if (task == "measure") {
        memory_.trim();
        reply(nlohmann::json::object());
      } else if (task == "predict") {
        reply(predict(order->at("request")));
      } else {
        Worker& worker = workers[turn % workers.size()];
        worker.carry_out(
            [&] { reply(run(worker.forward, order->at("request"), task == "probe")); });
      }
    }
  }

 private:
  Arguments arguments_of(const nlohmann::json& request, c10::Device device) const {
    return request.is_number() ? requests_.at(request) : requests_.with_shapes(request, device);
  }

  // A probe teaches the memory nothing, as its shape may be far from those that are served.
  nlohmann::json run(const Model::Forward& forward, const nlohmann::json& request, bool is_probe) {
    const Arguments arguments = arguments_of(request, c10::kCPU);
    const auto start = std::chrono::steady_clock::now();
    try {
      Run run = is_probe ? tracer_.run(arguments) : memory_.run(arguments);
      const c10::IValue output = call(forward, arguments);
      run.close();
    } catch (const Error& error) {
      return {{"failure", error.what()},
              {"is_within_ranges", request.is_number() || requests_.is_within_ranges(request)}};
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    memory_.wait_for_plans();
    return {{"seconds", time.count()},
            {"bytes", is_probe ? lower_bound_of(buffers_of(tracer_.trace())) : 0}};
  }

  nlohmann::json predict(const nlohmann::json& request) {
    const Arguments arguments = arguments_of(request, c10::kMeta);
    tracer_.run(arguments).close();
    const std::optional<std::uint64_t> bytes = memory_.predict(arguments);
    return {{"inputs", to_string(tracer_.trace().shape)},
            {"bytes", bytes ? nlohmann::json(*bytes + bytes_in(arguments)) : nlohmann::json()}};
  }

  const std::unique_ptr<Model> model_;
  const Requests requests_;
  TracingAllocator tracer_;
  ModelMemory memory_{{.name = model_->name()}};
};

}  // namespace

void answer_survey(const Job& job) {
  reply({{"threads", at::get_num_threads()}});
  next_order();  // The command has measured the process without the model.
  Sizer sizer(job);
  reply(nlohmann::json::object());
  sizer.carry_out_orders();
}

}  // namespace memplan::cli
