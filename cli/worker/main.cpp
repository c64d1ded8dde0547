// memplan-worker: the part of the memplan command that needs LibTorch. job.h has the protocol.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>

#include <iostream>

#include "memplan/error.h"
#include "memplan/planner.h"
#include "memplan/tracing_allocator.h"
#include "whole_file.h"
#include "worker/channel.h"
#include "worker/malloc_facts.h"
#include "worker/server.h"
#include "worker/sizer.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

constexpr int max_tracing_runs = 8;

Trace trace_request(TracingAllocator& tracer, const Model::Forward& forward,
                    const Arguments& arguments) {
  Run run = tracer.run(arguments);
  const c10::IValue output = call(forward, arguments);  // It outlives the run, as a user's does.
  run.close();
  return tracer.trace();
}

void trace(const Job& /*job*/, Model& model, const Requests& requests) {
  if (model.own_memory()) throw Error("the model has an embedded plan. Trace the original model");
  TracingAllocator tracer;
  const Model::Forward forward = model.make_forward();
  const Arguments arguments = requests.samples(1).front();
  Trace last;
  bool settled = false;
  // The first run is left out of the comparison: the JIT profiles it.
  for (int count = 1; count <= max_tracing_runs && !settled; ++count) {
    const Trace before = std::exchange(last, trace_request(tracer, forward, arguments));
    settled = count > 2 && before == last;
  }
  reply({{"settled", settled}, {"plans", format_plans({plan_trace(std::move(last))})}});
}

void embed(const Job& job, Model& model, const Requests& requests) {
  const std::vector<Arguments> samples = requests.samples(job.samples);
  try {
    const auto [content, stats] = model.embed(samples);
    write_whole_file(job.output, content);
    reply({{"samples", samples.size()}, {"stats", json::parse(stats.to_json())}});
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    // If the inputs are the cause, this says which.
    for (const Arguments& sample : samples) call(model.make_forward(), sample);
    throw;
  }
}

json stats_of(const ModelMemory& memory) {
  json findings = json::array();
  for (const Finding& finding : memory.explain().findings) {
    findings.push_back(finding.cause + " " + finding.advice);
  }
  return {{"stats", json::parse(memory.stats().to_json())}, {"findings", findings}};
}

void serve(const Job& job, Model& model, const Requests& requests) {
  reply({{"malloc", memplan_malloc_library()},
         {"never_purges", job.checks_purging && memplan_malloc_never_purges()},
         {"serves_tensors", memplan_malloc_serves_tensors()},
         {"threads", at::get_num_threads()},
         {"libtorch", TORCH_VERSION}});
  std::optional<Server> server;
  while (const auto next = next_order()) {
    const json& order = *next;
    if (!server) server.emplace(job, model, requests);
    ModelMemory* const memory = server->memory();
    if (order["do"] == "serve") {
      reply(server->serve(order["first"], order["count"], order["hash"]));
    } else if (memory == nullptr) {
      reply(json::object());
    } else if (memory->wait_for_plans(); order["do"] == "stats") {
      reply(stats_of(*memory));
    } else {
      reply(format_plans(memory->plans()));
    }
  }
}

void work(const Job& job) {
  if (job.threads > 0) at::set_num_threads(job.threads);
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(job.seed);
  const c10::NoGradGuard no_gradients;
  if (job.task == "size") return answer_survey(job);
  const auto model = load_model(job);
  Requests requests(job, *model);
  requests.prepare_stream();
  (job.task == "trace" ? trace : job.task == "embed" ? embed : serve)(job, *model, requests);
}

}  // namespace
}  // namespace memplan::cli

int main(int argc, char** argv) {
  using namespace memplan::cli;
  if (argc != 2 || argv[1] != std::string_view("--job")) {
    std::cerr << "memplan-worker is started by the memplan command. Run: memplan --help\n";
    return 2;
  }
  try {
    work(next_order().value().get<Job>());
  } catch (const std::exception& error) {
    reply({{"error", cause_of(error)}});
    return 1;
  }
  return 0;
}
