#include "memplan/embed.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/api/module.h>

#include "instrument.h"
#include "memplan/error.h"

namespace memplan {
namespace {

using detail::ScriptMemory;
using Samples = std::vector<std::vector<c10::IValue>>;

// The JIT profiles a graph's first run, and optimises it for the second.
constexpr int warm_up_runs = 2;

// On a copy of its own, because forward may change the module's state, and its inputs.
std::vector<Trace> trace_samples(const torch::jit::Module& module, const Samples& samples,
                                 const std::set<std::uint32_t>& idle_nodes) {
  const c10::NoGradGuard no_gradients;
  TracingAllocator tracer;
  const auto memory = c10::make_intrusive<ScriptMemory>();
  memory->tracer = &tracer;
  torch::jit::Module traced = detail::instrument(module, memory, idle_nodes);
  const auto run = [&](const std::vector<c10::IValue>& sample) {
    std::vector<c10::IValue> inputs;
    inputs.reserve(sample.size());
    for (const c10::IValue& input : sample) inputs.push_back(input.deepcopy());
    traced.forward(std::move(inputs));
  };
  for (int count = 0; count < warm_up_runs; ++count) run(samples.front());
  std::vector<Trace> traces;
  for (const auto& sample : samples) {
    run(sample);
    traces.push_back(tracer.trace());
  }
  return traces;
}

std::set<std::uint32_t> idle_nodes_of(const std::vector<Trace>& traces) {
  std::set<std::uint32_t> idle;
  std::set<std::uint32_t> allocating;
  for (const Trace& trace : traces) {
    std::optional<std::uint32_t> node;
    for (const Event event : trace.events) {
      if (event.kind == Event::Kind::node) idle.insert(node.emplace(event.id));
      if (event.kind == Event::Kind::allocate && node) allocating.insert(*node);
    }
  }
  std::erase_if(idle, [&](std::uint32_t node) { return allocating.contains(node); });
  return idle;
}

}  // namespace

torch::jit::Module embed(const torch::jit::Module& module, const Samples& samples) {
  if (samples.empty()) throw Error("embedding needs at least one sample of inputs");
  if (!module.find_method("forward")) throw Error("the module has no forward method");
  // Twice: the first shows which nodes need the op, and the second runs the graph that is saved.
  const auto idle_nodes = idle_nodes_of(trace_samples(module, samples, {}));
  const auto memory =
      c10::make_intrusive<ScriptMemory>(Options{.name = module.type()->name()->name()});
  for (Trace& trace : trace_samples(module, samples, idle_nodes)) {
    memory->memory->add_trace(std::move(trace));
  }
  return detail::instrument(module, memory, idle_nodes);
}

std::shared_ptr<ModelMemory> embedded_memory(const torch::jit::Module& module) {
  const auto memory =
      detail::as_script_memory(module.attr(detail::memory_attribute, c10::IValue()));
  return memory ? memory->memory : nullptr;
}

}  // namespace memplan
