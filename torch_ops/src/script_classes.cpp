#include "script_classes.h"

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/custom_class.h>

#include "memplan/error.h"
#include "memplan/files.h"
#include "python_support.h"

namespace memplan::detail {
namespace {

using Memory = c10::intrusive_ptr<ScriptMemory>;
using torch::jit::Stack;

Memory from_saved_text(const std::string& text) {
  auto self = c10::make_intrusive<ScriptMemory>();
  try {
    for (Plan& plan : parse_plans(text)) self->memory->add_plan(std::move(plan));
  } catch (const Error& error) {
    if (self->memory->options().log_level != "off") {
      TORCH_WARN("memplan: the embedded plan is damaged, and tracing replaces it: ", error.what());
    }
  }
  return self;
}

c10::intrusive_ptr<ScriptRun> open_run(const Memory& self, const c10::IValue& arguments) {
  const Inputs inputs = arguments.toTupleRef().elements();
  return c10::make_intrusive<ScriptRun>(self->tracer != nullptr ? self->tracer->run(inputs)
                                                                : self->memory->run(inputs));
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
      .def_pickle([](const Memory& self) { return format_plans(self->memory->plans()); },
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

c10::IValue to_ivalue(c10::intrusive_ptr<ScriptMemory> memory) {
  return {std::move(memory)};
}

c10::intrusive_ptr<ScriptMemory> as_script_memory(const c10::IValue& value) {
  const bool is_memory = value.isCustomClass() && value.type() == c10::getCustomClassType<Memory>();
  return is_memory ? value.toCustomClass<ScriptMemory>() : Memory();
}

}  // namespace memplan::detail
