// Registers with TorchScript the classes and operators that embedded models hold.

#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/custom_class.h>

#include "memplan/bindings.h"
#include "memplan/embed.h"
#include "memplan/error.h"
#include "memplan/files.h"
#include "script_classes.h"

namespace memplan::detail {
namespace {

using Memory = c10::intrusive_ptr<ScriptMemory>;
using torch::jit::Stack;

constinit thread_local Memory* receiver = nullptr;

// Embeds plans in a saved model, in place. `samples` is a tuple of argument tuples.
void embed_file(const std::string& path, const c10::IValue& samples) {
  std::vector<std::vector<c10::IValue>> requests;
  for (const c10::IValue& sample : samples.toTupleRef().elements()) {
    requests.push_back(sample.toTupleRef().elements().vec());
  }
  embed(torch::jit::load(path), requests).save(path);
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

void register_classes() {
  const torch::class_<ScriptRun> run_class("memplan", "Run");
  torch::class_<ScriptMemory>("memplan", "ModelMemory")
      .def("hand_over",
           [](const Memory& self) {
             if (receiver != nullptr) *receiver = self;
           })
      .def_static("embed_file", embed_file)
      .def_pickle(
          [](const Memory& self) { return format_plans(content_to_store(*self->memory).plans); },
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

std::shared_ptr<ModelMemory> receive_memory(const std::function<void()>& call_hand_over) {
  Memory received;
  Memory* const outer = std::exchange(receiver, &received);
  const auto restore = c10::make_scope_exit([outer] { receiver = outer; });
  call_hand_over();
  if (!received) throw Error("the object holds no memory of memplan's");
  return received->memory;
}

}  // namespace memplan::detail
