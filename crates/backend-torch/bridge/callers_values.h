// Follows request data through a TorchScript graph, to find operators that compute one result from a whole batch.
#pragma once

#include <torch/script.h>

#include <algorithm>
#include <set>

inline bool holds_tensor(const c10::TypePtr& type) {
  auto contained = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType || std::any_of(contained.begin(), contained.end(), holds_tensor);
}

// Whether a `dim` argument is 0, has a 0, or is None, which means every axis.
inline bool names_first_axis(const torch::jit::Value* dim) {
  if (dim->node()->kind() == c10::prim::ListConstruct) {
    return std::any_of(dim->node()->inputs().begin(), dim->node()->inputs().end(), names_first_axis);
  }
  auto constant = torch::jit::toIValue(dim);
  if (constant && constant->isIntList()) {
    auto axes = constant->toIntVector();
    return axes.empty() || std::count(axes.begin(), axes.end(), 0) > 0;
  }
  return constant && (constant->isNone() || (constant->isInt() && constant->toInt() == 0));
}

inline bool reduces_first_axis(const torch::jit::Node* node) {
  static const std::set<std::string> kReduce = {"max", "min", "amax", "amin",   "aminmax", "sum",      "mean",     "prod",
                                                "std", "var", "norm", "median", "any",     "quantile", "logsumexp", "all"};
  const auto* schema = node->maybeSchema();
  if (!schema || !kReduce.count(node->kind().toUnqualString()) || schema->argumentIndexWithName("other")) return false;
  // The first axis of `stack`'s result is a new one, not the batch axis.
  if (node->input(0)->node()->kind() == c10::aten::stack) return false;
  auto dim = schema->argumentIndexWithName("dim");
  return !dim || names_first_axis(node->input(*dim));
}

// Adds to `names` the operators that combine the rows of a batch. `callers` holds the tensors whose values depend on
// request data. Depending only on an input's size does not count.
inline void list_whole_batch_uses(const torch::jit::Block* block, std::set<const torch::jit::Value*>& callers,
                                  std::set<std::string>& names) {
  static const std::set<std::string> kReadNumber = {"item",          "Int",           "Float",          "Bool",   "IntImplicit",
                                                    "FloatImplicit", "ScalarImplicit", "is_nonzero", "tolist", "equal", "allclose"};
  auto is_callers = [&](const torch::jit::Value* value) { return callers.count(value) > 0; };
  auto any_callers = [&](auto values) { return std::any_of(values.begin(), values.end(), is_callers); };
  auto mark = [&](auto values) {
    for (const auto* value : values) {
      if (holds_tensor(value->type())) callers.insert(value);
    }
  };
  for (const torch::jit::Node* node : block->nodes()) {
    bool takes_values = any_callers(node->inputs());
    for (const auto* inner : node->blocks()) {
      if (takes_values) mark(inner->inputs());
      list_whole_batch_uses(inner, callers, names);
      takes_values |= any_callers(inner->outputs());
    }
    std::string name = node->kind().toUnqualString();
    if (!takes_values || name.ends_with("_like") || name.starts_with("new_") || name == "_shape_as_tensor") continue;
    if (kReadNumber.count(name)) names.insert("number by " + name);
    if (!node->inputs().empty() && is_callers(node->input(0)) && reduces_first_axis(node)) names.insert("batch reduced by " + name);
    mark(node->outputs());
    const auto* schema = node->maybeSchema();
    if (schema && schema->is_mutable()) mark(node->inputs().slice(0, 1));
  }
}
