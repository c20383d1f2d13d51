// Lists what a TorchScript model does, as `operators` in bridge.h describes. A header, since each file that includes
// torch adds ten seconds to the build.
#pragma once

#include <torch/csrc/jit/passes/inliner.h>
#include <torch/script.h>

#include <algorithm>
#include <set>

#include "callers_values.h"

// The operator that made a value's elements, looking through those that only rearrange them.
inline std::string origin(const torch::jit::Value* value) {
  static const std::set<std::string> kRearrange = {
      "select", "slice",     "index",   "squeeze", "unsqueeze", "view",       "reshape", "flatten", "expand",        "expand_as",
      "t",      "transpose", "permute", "clone",   "detach",    "contiguous", "to",      "cpu",     "unchecked_cast"};
  const torch::jit::Node* node = value->node();
  std::string name = node->kind().toUnqualString();
  auto names_bool = [](const torch::jit::Value* input) {
    auto constant = torch::jit::toIValue(input);
    return constant && constant->isInt() && constant->toInt() == static_cast<int64_t>(at::kBool);
  };
  if (name == "to" && std::any_of(node->inputs().begin(), node->inputs().end(), names_bool)) return "bool";
  return kRearrange.count(name) && !node->inputs().empty() ? origin(node->input(0)) : name;
}

// The operator that made a value's memory, looking through views and containers.
inline std::string owner(const torch::jit::Value* value) {
  static const std::set<std::string> kReachInto = {"data",       "__getitem__", "ListUnpack",    "TupleUnpack",
                                                   "TupleIndex", "values",      "unchecked_cast"};
  const torch::jit::Node* node = value->node();
  std::string name = node->kind().toUnqualString();
  const auto* schema = node->maybeSchema();
  bool is_view = schema && !schema->returns().empty() && schema->returns()[0].alias_info();
  return (is_view || kReachInto.count(name)) && !node->inputs().empty() ? owner(node->input(0)) : name;
}

inline void list_operators(const torch::jit::Block* block, std::set<std::string>& names) {
  for (const torch::jit::Node* node : block->nodes()) {
    if (node->kind() == c10::aten::index && node->inputs().size() == 2) {
      for (const auto* index : node->input(1)->node()->inputs()) names.insert("index by " + origin(index));
    } else if (node->kind() == c10::aten::where && node->inputs().size() == 1) {
      names.insert("where(condition)");
    } else {
      names.insert(node->kind().toUnqualString());
    }
    const auto* schema = node->maybeSchema();
    for (size_t index = 0; schema && index < std::min(schema->arguments().size(), node->inputs().size()); ++index) {
      const auto* alias = schema->arguments()[index].alias_info();
      if (alias && alias->isWrite()) names.insert("write to " + owner(node->input(index)));
      auto constant = schema->arguments()[index].name() == "non_blocking" ? torch::jit::toIValue(node->input(index)) : std::nullopt;
      if (constant && constant->isBool() && constant->toBool()) names.insert("non_blocking");
    }
    for (const auto* inner : node->blocks()) list_operators(inner, names);
  }
}

inline std::set<std::string> describe_operators(const torch::jit::Module& script) {
  auto graph = script.get_method("forward").graph()->copy();
  torch::jit::Inline(*graph);
  std::set<std::string> names;
  list_operators(graph->block(), names);
  std::set<const torch::jit::Value*> callers(graph->inputs().begin() + 1, graph->inputs().end());
  list_whole_batch_uses(graph->block(), callers, names);
  return names;
}
