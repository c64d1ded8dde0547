// Registers memplan's classes and operators with TorchScript. The Python package uses them too,
// for all but what it does on each request.

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/custom_class.h>

#include "memplan/embed.h"
#include "memplan/error.h"
#include "memplan/files.h"
#include "memplan/metrics.h"
#include "memplan/option_value.h"
#include "memplan/verify.h"
#include "script_classes.h"

namespace memplan::detail {
namespace {

using Memory = c10::intrusive_ptr<ScriptMemory>;
using torch::jit::Stack;

OptionValue option_value(const std::string& name, const c10::IValue& value) {
  if (value.isNone() && takes_setting(name)) return std::string();
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  throw Error("the option " + name + " has a value of the wrong type");
}

// From a tuple of (name, value) tuples.
Options options_from_pairs(const c10::IValue& pairs) {
  Options options;
  for (const c10::IValue& pair : pairs.toTupleRef().elements()) {
    const auto& parts = pair.toTupleRef().elements();
    const std::string& name = parts.at(0).toStringRef();
    set_option(options, name, option_value(name, parts.at(1)));
  }
  return options;
}

// Embeds plans in a saved model, in place. `samples` is a tuple of argument tuples.
void embed_file(const std::string& path, const c10::IValue& samples) {
  std::vector<std::vector<c10::IValue>> requests;
  for (const c10::IValue& sample : samples.toTupleRef().elements()) {
    requests.push_back(sample.toTupleRef().elements().vec());
  }
  embed(torch::jit::load(path), requests).save(path);
}

std::string saved_text_of(const Memory& self) {
  return format_plans(plans_to_store(*self->memory));
}

Memory from_saved_text(const std::string& text) {
  std::vector<Plan> plans;
  std::string damage;
  try {
    plans = parse_plans(text);
  } catch (const Error& error) {
    damage = error.what();
  }
  auto self = c10::make_intrusive<ScriptMemory>(
      Options{.name = plans.empty() ? "" : plans.front().trace.model});
  for (Plan& plan : plans) self->memory->add_plan(std::move(plan));
  if (!damage.empty() && self->memory->options().log_level != "off") {
    TORCH_WARN("memplan: the embedded plan is damaged, and tracing replaces it: ", damage);
  }
  return self;
}

c10::intrusive_ptr<ScriptRun> open_run(const Memory& self, const c10::IValue& arguments) {
  const Inputs inputs = arguments.toTupleRef().elements();
  return c10::make_intrusive<ScriptRun>(self->tracer != nullptr ? self->tracer->run(inputs)
                                                                : self->memory->run(inputs));
}

// For each plan: its inputs, arena and bound.
std::vector<std::tuple<std::string, std::int64_t, std::int64_t>> describe_plans(
    const Memory& self) {
  std::vector<std::tuple<std::string, std::int64_t, std::int64_t>> rows;
  for (const Plan& plan : self->memory->plans()) {
    rows.emplace_back(to_string(plan.trace.shape), verify_plan(plan),
                      lower_bound_of(buffers_of(plan.trace)));
  }
  return rows;
}

void register_classes() {
  using Opened = c10::intrusive_ptr<ScriptRun>;
  torch::class_<ScriptRun>("memplan", "Run")
      .def("close", [](const Opened& self) { self->run.close(); })
      .def("discard", [](const Opened& self) { self->run.discard(); });

  torch::class_<ScriptMemory>("memplan", "ModelMemory")
      .def(torch::init([](const c10::IValue& options) {
        return c10::make_intrusive<ScriptMemory>(options_from_pairs(options));
      }))
      .def("run", open_run)
      .def("address",
           [](const Memory& self) { return reinterpret_cast<std::int64_t>(self->memory.get()); })
      .def("is_enabled", [](const Memory& self) { return self->memory->options().enabled; })
      .def("explain",
           [](const Memory& self) {
             const Explanation explanation = self->memory->explain();
             return std::tuple(explanation.to_json(), explanation.to_string());
           })
      .def("plan_text", saved_text_of)
      .def("plans", describe_plans)
      .def("wait_for_plans", [](const Memory& self) { self->memory->wait_for_plans(); })
      .def("stats", [](const Memory& self) { return self->memory->stats().to_json(); })
      .def("trim", [](const Memory& self) { self->memory->trim(); })
      .def("save", [](const Memory& self, const std::string& path) { self->memory->save(path); })
      .def("load",
           [](const Memory& self, const std::string& path) {
             const LoadResult result = self->memory->load(path);
             return std::tuple(static_cast<std::int64_t>(result.loaded), result.skipped);
           })
      .def_static("embed_file", embed_file)
      .def_static("prometheus_metrics", prometheus_metrics)
      .def_pickle([](const Memory& self) { return saved_text_of(self); },
                  [](const std::string& text) { return from_saved_text(text); });
}

// Conservative alias analysis marks an op as a side effect, which no pass moves or removes. It also
// counts as a write to the op's inputs, which would stop the JIT from optimising the model's own.
// So the op that takes those is pure, and stays because the closing op uses its result.
void register_operators() {
  const auto add = [](const std::string& schema, void (*operation)(Stack&),
                      c10::AliasAnalysisKind kind = c10::AliasAnalysisKind::CONSERVATIVE) {
    torch::jit::registerOperator(torch::jit::Operator(schema, operation, kind));
  };
  const std::string classes = "__torch__.torch.classes.memplan.";
  add(std::string(node_op) + "(int node) -> ()", [](Stack& stack) {
    enter_node(static_cast<std::uint32_t>(stack.back().toInt()));
    stack.pop_back();
  });
  add(
      open_op + ("(" + classes + "ModelMemory memory, Any inputs) -> " + classes + "Run"),
      [](Stack& stack) {
        const c10::IValue inputs = torch::jit::pop(stack);
        stack.back() = open_run(stack.back().toCustomClass<ScriptMemory>(), inputs);
      },
      c10::AliasAnalysisKind::FROM_SCHEMA);
  add(close_op + ("(" + classes + "Run run) -> ()"),
      [](Stack& stack) { torch::jit::pop(stack).toCustomClass<ScriptRun>()->run.close(); });
}

[[maybe_unused]] const bool registered = (register_classes(), register_operators(), true);

}  // namespace
}  // namespace memplan::detail
