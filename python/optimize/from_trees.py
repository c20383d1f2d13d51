"""Converts a tree model to ONNX. Treelite reads every format, as it does when the model is served."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_files
import treelite
from conversion_job import ConversionJob, Converted, Unconvertible
from onnx import TensorProto, helper, numpy_helper

# Treelite's `Operator`, from 1.
MODES = ["BRANCH_EQ", "BRANCH_LT", "BRANCH_LEQ", "BRANCH_GT", "BRANCH_GTE"]
CATEGORICAL = 2
# The largest table of categories for one feature, in elements.
MAX_TABLE_SIZE = 1 << 26

Fields = dict[str, np.ndarray]


@dataclass(frozen=True)
class CategorySplit:
    listed: frozenset[int]
    listed_go_left: bool
    missing_goes_left: bool


@dataclass
class GraphBuilder:
    nodes: list[Any] = field(default_factory=list)

    def add(self, operator: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, value: float | np.ndarray) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        return self.add("Constant", value=numpy_helper.from_array(array))


def convert(job: ConversionJob) -> Converted:
    if len(job.outputs) > 1 or job.outputs[0]["name"] != "output__0":
        raise Unconvertible("ONNX has no Shapley values; remove the output 'treeshap_output' from the config")
    model = load(job.source["kind"], job.source["path"])
    targets = int(read_header(model, "num_target")[0])
    classes = int(read_header(model, "num_class").max())
    graph = GraphBuilder()
    margins = add_trees(graph, model, targets, classes)
    by_target = graph.add("Reshape", margins, np.array([-1, classes]))
    answers = add_answer(graph, add_postprocessor(graph, by_target, model), classes, job.tree_answer)
    width = targets * {"class": 1, "every-class": max(classes, 2)}.get(job.tree_answer["kind"], classes)
    row_shape = [width] if len(job.outputs[0]["dims"]) > 1 else []
    graph.add("Reshape", answers, np.array([-1, *row_shape]))
    graph.nodes[-1].output[0] = "output__0"

    rows = helper.make_tensor_value_info("input__0", TensorProto.FLOAT, ["batch", model.num_feature])
    output = helper.make_tensor_value_info("output__0", TensorProto.FLOAT, ["batch", *row_shape])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    path = job.file("model.onnx")
    body = helper.make_graph(graph.nodes, "trees", [rows], [output])
    onnx_files.save(helper.make_model(body, opset_imports=opsets, ir_version=8), path)
    return {"path": path}


def load(kind: str, path: str) -> treelite.Model:
    if kind == "treelite_checkpoint":
        return treelite.Model.deserialize(path)
    if kind == "xgboost_binary":
        return treelite.frontend.load_xgboost_model_legacy_binary(path)
    if kind != "lightgbm":
        # The server has loaded the file, so an unknown field is one that its config allows.
        choice = "json" if kind == "xgboost_json" else "ubjson"
        return treelite.frontend.load_xgboost_model(path, format_choice=choice, allow_unknown_field=True)
    # Treelite would ignore the setting, and samples without zeros would not show that.
    if re.search(rb"^decision_type=.*\b[46]\b", Path(path).read_bytes(), re.MULTILINE):
        raise Unconvertible("a model that was trained with zero_as_missing has no ONNX form; serve it as it is")
    return treelite.frontend.load_lightgbm_model(path)


def read_header(model: treelite.Model, name: str) -> Any:
    return model.get_header_accessor().get_field(name)


def read_tree(model: treelite.Model, index: int) -> Fields:
    names = ["node_type", "cleft", "cright", "split_index", "default_left", "cmp", "threshold", "leaf_value"]
    names += [name + part for name in ("leaf_vector", "category_list") for part in ("", "_begin", "_end")]
    read = model.get_tree_accessor(index).get_field
    return {name: np.asarray(read(name)) for name in [*names, "category_list_right_child"]}


def listed(tree: Fields, name: str, node: int) -> np.ndarray:
    return tree[name][tree[f"{name}_begin"][node] : tree[f"{name}_end"][node]]


def category_split(tree: Fields, node: int) -> CategorySplit:
    categories = frozenset(listed(tree, "category_list", node).tolist())
    return CategorySplit(categories, not tree["category_list_right_child"][node], bool(tree["default_left"][node]))


def reachable(tree: Fields) -> list[int]:
    """The root first. XGBoost leaves pruned nodes in its arrays."""
    nodes = [0]
    for node in nodes:
        if tree["cleft"][node] != -1:
            nodes += [int(tree["cleft"][node]), int(tree["cright"][node])]
    return nodes


def add_category_columns(
    graph: GraphBuilder, trees: list[Fields], features: int
) -> tuple[str, dict[tuple[int, CategorySplit], int]]:
    """Appends a column to the input for each split on categories, which is 1 where a row goes left.

    The operator's own way, a chain of tests for equality, is slower and makes a graph of a tree.
    """
    splits: dict[int, dict[CategorySplit, None]] = {}
    for tree in trees:
        for node in reachable(tree):
            if tree["node_type"][node] == CATEGORICAL:
                splits.setdefault(int(tree["split_index"][node]), {})[category_split(tree, node)] = None
    parts = ["input__0"]
    columns: dict[tuple[int, CategorySplit], int] = {}
    for feature, own in splits.items():
        count = 1 + max(max(split.listed, default=0) for split in own)
        if count * len(own) > MAX_TABLE_SIZE:
            raise Unconvertible(f"feature {feature} has categories up to {count - 1}; number them from 0")
        # After the categories come a row for any other value, and one for NaN. An index of -1 is the last row.
        table = np.empty((count + 2, len(own)), np.float32)
        for position, split in enumerate(own):
            table[:, position] = not split.listed_go_left
            table[list(split.listed), position] = split.listed_go_left
            table[count, position] = split.missing_goes_left
            columns[feature, split] = features + len(columns)
        value = graph.add("Gather", "input__0", np.array(feature), axis=1)
        category = graph.add("Where", graph.add("Less", value, count), graph.add("Floor", value), -1.0)
        row = graph.add("Where", graph.add("IsNaN", value), count, graph.add("Max", category, -1.0))
        parts.append(graph.add("Gather", table, graph.add("Cast", row, to=TensorProto.INT64)))
    return (graph.add("Concat", *parts, axis=1) if columns else "input__0"), columns


def narrow_threshold(threshold: float, mode: str) -> float:
    """The FP32 threshold that divides FP32 values as `threshold` does."""
    nearest = np.float32(threshold)
    if mode in ("BRANCH_LEQ", "BRANCH_GT") and float(nearest) > threshold:
        return float(np.nextafter(nearest, np.float32(-np.inf)))
    if mode in ("BRANCH_LT", "BRANCH_GTE") and float(nearest) < threshold:
        return float(np.nextafter(nearest, np.float32(np.inf)))
    return float(nearest)


def add_trees(graph: GraphBuilder, model: treelite.Model, targets: int, classes: int) -> str:
    """Adds the raw scores, `classes` for each target."""
    trees = [read_tree(model, index) for index in range(model.num_tree)]
    rows, columns = add_category_columns(graph, trees, model.num_feature)
    grid = np.arange(targets * classes).reshape(targets, classes)
    # An id of -1 means that a leaf has a value for every target, or for every class.
    outputs = [
        np.ravel(grid[slice(None) if target < 0 else target, slice(None) if class_id < 0 else class_id])
        for target, class_id in zip(read_header(model, "target_id"), read_header(model, "class_id"), strict=True)
    ]
    averages = read_header(model, "average_tree_output")[0]
    divisors = np.bincount(np.concatenate(outputs)) if averages else np.ones(grid.size)

    nodes: list[tuple[int, int, str, int, float, int, int, int]] = []
    weights: list[tuple[int, int, int, float]] = []
    for index, tree in enumerate(trees):
        ids = {node: position for position, node in enumerate(reachable(tree))}
        for node, position in ids.items():
            if tree["cleft"][node] == -1:
                nodes.append((index, position, "LEAF", 0, 0.0, 0, 0, 0))
                values = listed(tree, "leaf_vector", node).tolist() or [float(tree["leaf_value"][node])]
                pairs = zip(outputs[index].tolist(), values, strict=True)
                weights += [(index, position, output, value / divisors[output]) for output, value in pairs]
                continue
            feature = int(tree["split_index"][node])
            if tree["node_type"][node] == CATEGORICAL:
                # `<=` as well, since ONNX Runtime is fastest when all nodes have one mode. So the sides swap.
                test = ("BRANCH_LEQ", columns[feature, category_split(tree, node)], 0.5)
                nodes.append((index, position, *test, ids[tree["cright"][node]], ids[tree["cleft"][node]], 0))
                continue
            mode = MODES[tree["cmp"][node] - 1]
            test = (mode, feature, narrow_threshold(float(tree["threshold"][node]), mode))
            children = (ids[tree["cleft"][node]], ids[tree["cright"][node]])
            nodes.append((index, position, *test, *children, int(tree["default_left"][node])))

    node_fields = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    attributes = as_attributes("nodes", node_fields, nodes) | as_attributes(
        "target", "treeids nodeids ids weights", weights
    )
    # A checkpoint of Treelite 3 has one for all classes.
    bases = np.resize(read_header(model, "base_scores"), grid.size).tolist()
    return graph.add(
        "TreeEnsembleRegressor", rows, domain="ai.onnx.ml", n_targets=grid.size, base_values=bases, **attributes
    )


def as_attributes(prefix: str, names: str, records: list[Any]) -> dict[str, list[Any]]:
    return {
        f"{prefix}_{name}": list(values) for name, values in zip(names.split(), zip(*records, strict=True), strict=True)
    }


def add_postprocessor(graph: GraphBuilder, margins: str, model: treelite.Model) -> str:
    match name := read_header(model, "postprocessor"):
        case "identity" | "identity_multiclass":
            return margins
        case "softmax":
            return graph.add("Softmax", margins)
        case "sigmoid" | "multiclass_ova":
            # ONNX Runtime's Sigmoid is an approximation, which loses small probabilities.
            odds = graph.add("Exp", graph.add("Mul", margins, -float(read_header(model, "sigmoid_alpha")[0])))
            return graph.add("Reciprocal", graph.add("Add", odds, 1.0))
        case "exponential":
            return graph.add("Exp", margins)
        case "exponential_standard_ratio":
            return graph.add("Pow", 2.0, graph.add("Div", margins, -float(read_header(model, "ratio_c")[0])))
        case "logarithm_one_plus_exp":
            return graph.add("Softplus", margins)
        case "signed_square":
            return graph.add("Mul", margins, graph.add("Abs", margins))
        case "hinge":
            return add_threshold(graph, margins, 0.0)
    raise Unconvertible(f"the postprocessor {name} has no ONNX form; serve the model as it is")


def add_threshold(graph: GraphBuilder, scores: str, threshold: float) -> str:
    return graph.add("Cast", graph.add("Greater", scores, threshold), to=TensorProto.FLOAT)


def add_answer(graph: GraphBuilder, scores: str, classes: int, answer: dict[str, Any]) -> str:
    if answer["kind"] == "every-class" and classes == 1:
        return graph.add("Concat", graph.add("Sub", 1.0, scores), scores, axis=1)
    if answer["kind"] != "class":
        return scores
    if classes == 1:
        return add_threshold(graph, scores, answer["threshold"])
    return graph.add("Cast", graph.add("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
