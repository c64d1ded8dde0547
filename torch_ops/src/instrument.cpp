#include "instrument.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/inliner.h>

#include <algorithm>

namespace memplan::detail {
namespace {

using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::Node;

c10::Symbol symbol(const char* name) {
  return c10::Symbol::fromQualString(name);
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, std::string_view(node.kind().toQualString())) > 0;
}

void collect(Block& block, std::vector<Node*>& nodes) {
  for (Node* node : block.nodes()) {
    nodes.push_back(node);
    for (Block* inner : node->blocks()) collect(*inner, nodes);
  }
}

std::vector<Node*> all_nodes(Block& block) {
  std::vector<Node*> nodes;
  collect(block, nodes);
  return nodes;
}

void remove_earlier_ops(const std::shared_ptr<Graph>& graph) {
  auto nodes = all_nodes(*graph->block());
  std::erase_if(nodes, [](Node* node) { return !is_one_of(*node, {open_op, close_op, node_op}); });
  if (nodes.empty()) return;
  std::for_each(nodes.rbegin(), nodes.rend(), [](Node* node) { node->destroy(); });
  torch::jit::EliminateDeadCode(graph);
}

bool may_suspend(Node& node) {
  return is_one_of(node, {"aten::wait"}) || std::ranges::any_of(node.blocks(), [](Block* block) {
           return std::ranges::any_of(
               all_nodes(*block), [](Node* inner) { return is_one_of(*inner, {"aten::wait"}); });
         });
}

bool holds_tensor(const c10::TypePtr& type) {
  return type->cast<c10::TensorType>() != nullptr ||
         std::ranges::any_of(type->containedTypes(), holds_tensor);
}

bool may_allocate(const Node& node) {
  if (!node.blocks().empty() ||
      is_one_of(node, {"prim::Constant", "prim::GetAttr", "prim::ListConstruct", "prim::ListUnpack",
                       "prim::TupleConstruct", "prim::TupleUnpack", "prim::DictConstruct",
                       "prim::Uninitialized", "prim::unchecked_cast", "prim::fork", "prim::Enter",
                       "prim::Exit", "prim::CreateObject"})) {
    return false;
  }
  return std::ranges::any_of(node.outputs(),
                             [](auto* value) { return holds_tensor(value->type()); });
}

bool aliases_or_copies(const Node& node) {
  return is_one_of(node, {"aten::to", "aten::contiguous", "aten::reshape", "aten::reshape_as",
                          "aten::flatten", "aten::type_as"});
}

// The interpreter may resume on another thread after a wait, so the run ends before the first.
Node* end_of_run(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (may_suspend(*node)) return node;
  }
  return graph.return_node();
}

void announce_nodes(Graph& graph, const Node* end, const std::set<std::uint32_t>& idle_nodes) {
  std::uint32_t number = 0;
  for (Node* node : all_nodes(*graph.block())) {
    if (node == end) break;
    if (!may_allocate(*node)) continue;
    if (!idle_nodes.contains(number) || aliases_or_copies(*node)) {
      const torch::jit::WithInsertPoint before(node);
      graph.insertNode(
          graph.create(symbol(node_op), {graph.insertConstant(std::int64_t{number})}, 0));
    }
    ++number;
  }
}

void open_and_close(Graph& graph, Node* end) {
  const torch::jit::WithInsertPoint start(*graph.nodes().begin());
  auto* const memory = graph.insertGetAttr(graph.inputs()[0], memory_attribute);
  auto* const inputs = graph.insertNode(graph.createTuple(graph.inputs().slice(1)))->output();
  auto* const run = graph.insert(symbol(open_op), {memory, inputs});
  graph.create(symbol(close_op), {run}, 0)->insertBefore(end);
}

}  // namespace

torch::jit::Module instrument(const torch::jit::Module& module,
                              const c10::intrusive_ptr<ScriptMemory>& memory,
                              const std::set<std::uint32_t>& idle_nodes) {
  torch::jit::Module copy = module.clone();
  const c10::IValue attribute = to_ivalue(memory);
  copy.register_attribute(memory_attribute, attribute.type(), attribute);

  const auto graph = copy.get_method("forward").graph();
  torch::jit::Inline(*graph);
  remove_earlier_ops(graph);
  Node* const end = end_of_run(*graph);
  announce_nodes(*graph, end, idle_nodes);
  open_and_close(*graph, end);
  return copy;
}

}  // namespace memplan::detail
