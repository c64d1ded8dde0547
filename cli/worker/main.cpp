// memplan-worker: the part of the memplan command that needs LibTorch. job.h has the protocol.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>

#include <array>
#include <fstream>
#include <iostream>
#include <sstream>

#include "memplan/embed.h"
#include "memplan/error.h"
#include "memplan/part_sizer.h"
#include "memplan/torch_compat.h"
#include "memplan/tracing_allocator.h"
#include "whole_file.h"
#include "worker/server.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr std::int64_t dumped_at_once = 1 << 16;

json describe_process(std::size_t pairs, std::size_t bytes) {
  std::vector<std::pair<c10::DataPtr, std::unique_ptr<char[]>>> held;
  json addresses = json::array();
  while (held.size() < pairs) {
    const auto& [tensor, block] =
        held.emplace_back(c10::GetCPUAllocator()->allocate(bytes), std::make_unique<char[]>(bytes));
    addresses.push_back({reinterpret_cast<std::uintptr_t>(tensor.get()),
                         reinterpret_cast<std::uintptr_t>(block.get())});
  }
  return {
      {"threads", at::get_num_threads()}, {"libtorch", TORCH_VERSION}, {"addresses", addresses}};
}

// A loaded model, which carries out the orders that need one.
class Worker {
 public:
  explicit Worker(const Job& job)
      : model_(load_model(job)),
        source_(job, model_),
        embedded_(model_.module ? embedded_memory(*model_.module) : nullptr),
        may_split_(model_.module && !job.use_static_runtime) {}

  json carry_out(const std::string& name, const json& order) {
    if (name == "serve") {
      // An embedded model opens its own runs.
      return server_.serve(order, model_, source_, embedded_ ? nullptr : memory_.get(),
                           splitter_.get());
    }
    if (memory_) memory_->wait_for_plans();
    if (name == "stats") return stats();
    if (name == "predict") return predict(source_.arguments_of(order["request"], true));
    if (name == "embed") return save_embedded(order["requests"], order["path"]);
    if (name == "enable") return enable(order["afresh"]);
    if (name == "values") source_.make_values(order["elements"]);
    if (name == "dump") dump(source_.arguments_of(order["request"]), order["path"]);
    if (name == "save") memory_->save(order["path"].get<std::string>());
    if (name == "trim") memory_->trim();
    return {};
  }

 private:
  json enable(bool afresh) {
    if (embedded_ && afresh) throw Error("the model has an embedded plan. Give the original model");
    splitter_.reset();
    memory_.reset();
    memory_ = embedded_ ? embedded_ : std::make_shared<ModelMemory>(Options{.name = model_.name});
    if (may_split_ && detail::splits_batches(*memory_)) {
      splitter_ = std::make_unique<BatchSplitter>(*memory_, model_.module.value());
    }
    return {{"splits_batches", splitter_ != nullptr}};
  }

  void dump(const Arguments& arguments, const std::string& path) {
    std::ofstream file(path, std::ios::binary);
    const auto write = [&](const double* numbers, std::int64_t count) {
      file.write(reinterpret_cast<const char*>(numbers), count * std::int64_t{sizeof(double)});
    };
    const c10::IValue output =
        splitter_ ? splitter_->forward(arguments) : model_.make_forward()(arguments);
    output.visit([&](const c10::IValue& part) {
      if (!part.isTensor() || !part.toTensor().defined()) return false;
      const at::Tensor& tensor = part.toTensor();
      const std::array head = {static_cast<double>(tensor.numel()),
                               detail::rounding_share_of(tensor.scalar_type())};
      write(head.data(), std::ssize(head));
      for (const at::Tensor& chunk : tensor.to_dense().flatten().split(dumped_at_once)) {
        write(chunk.to(at::kDouble).contiguous().data_ptr<double>(), chunk.numel());
      }
      return false;
    });
    if (!file.flush()) throw Error("cannot write " + path);
  }

  json stats() const {
    json findings = json::array();
    for (const Finding& finding : memory_->explain().findings) {
      findings.push_back(finding.cause + " " + finding.advice);
    }
    return {{"stats", json::parse(memory_->stats().to_json())}, {"findings", findings}};
  }

  json predict(const Arguments& arguments) const {
    TracingAllocator tracer;  // An empty run is the public way to read the inputs' shapes.
    tracer.run(arguments).close();
    std::uint64_t input_bytes = 0;
    c10::IValue(c10::ivalue::Tuple::create(arguments)).visit([&](const c10::IValue& part) {
      if (part.isTensor() && part.toTensor().has_storage()) input_bytes += part.toTensor().nbytes();
      return false;
    });
    const std::optional<std::uint64_t> bytes =
        splitter_ ? splitter_->predict(arguments) : memory_->predict(arguments);
    return {{"inputs", to_string(tracer.trace().shape)},
            {"input_bytes", input_bytes},
            {"bytes", bytes ? json(*bytes) : json()}};
  }

  json save_embedded(const json& requests, const std::string& path) const {
    std::vector<Arguments> samples;
    for (const json& request : requests) samples.push_back(source_.arguments_of(request));
    const torch::jit::Module embedded = embed(model_.module.value(), samples);
    std::ostringstream content;
    embedded.save(content);
    write_whole_file(path, std::move(content).str());
    return json::parse(embedded_memory(embedded)->stats().to_json());
  }

  const Model model_;
  ArgumentSource source_;
  const std::shared_ptr<ModelMemory> embedded_;
  const bool may_split_;
  std::shared_ptr<ModelMemory> memory_;
  std::unique_ptr<BatchSplitter> splitter_;
  Server server_;
};

void work(const Job& job) {
  if (job.threads > 0) at::set_num_threads(job.threads);
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(job.seed);
  const c10::NoGradGuard no_gradients;
  std::optional<Worker> worker;
  for (std::string line; std::getline(std::cin, line);) {
    json reply;
    try {
      const json order = json::parse(line);
      if (order["do"] == "describe") {
        reply = describe_process(order["pairs"], order["bytes"]);
      } else if (order["do"] == "load") {
        worker.emplace(job);
      } else {
        reply = worker.value().carry_out(order["do"], order);
      }
    } catch (const std::exception& error) {
      reply = {{"error", cause_of(error)}};
    }
    dprintf(reply_channel, "%s", to_line(reply).c_str());
  }
}

}  // namespace
}  // namespace memplan::cli

int main(int argc, char** argv) try {
  std::string job;
  if (argc != 2 || argv[1] != std::string_view("--job") || !std::getline(std::cin, job)) {
    std::cerr << "memplan-worker is started by the memplan command. Run: memplan --help\n";
    return 2;
  }
  memplan::cli::work(nlohmann::json::parse(job));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
