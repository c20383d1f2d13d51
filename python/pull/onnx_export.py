"""Exports a network to ONNX with transformers' own exporter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from job import Job
from references import image_embedding
from samples import TEXTS

# The oldest opset that torch's exporter writes without converting, so the most runtimes can read the file.
OPSET = 18


@dataclass
class ExportedModel:
    """A network, with what sentence-transformers does after it."""

    network: Any
    later_modules: Sequence[Any]
    truncate_dim: int | None


def example_inputs(job: Job, preprocessor: Any) -> tuple[dict[str, Any], dict[int, str]]:
    """Inputs to trace with, and the names of their free axes. They have three rows, since a 1 would stay fixed."""
    from PIL import Image

    if job.takes_images:
        wide, tall = (
            preprocessor([Image.new("RGB", size)] * 3, return_tensors="pt").pixel_values
            for size in ((80, 64), (64, 80))
        )
        sides = {} if wide.shape == tall.shape else {2: "height", 3: "width"}
        return {"pixel_values": wide}, {0: "batch", **sides}
    inputs = dict(preprocessor([TEXTS[2]] * 3, truncation=True, return_attention_mask=True, return_tensors="pt"))
    inputs["attention_mask"][0, -1] = 0
    return inputs, {0: "batch", 1: "sequence"}


def keep_needed_outputs(job: Job, model: ExportedModel) -> None:
    """Makes the network return only what the pipeline reads."""
    import torch

    network = model.network
    forward = network.forward
    if job.exports_pooling:
        network.later_modules = torch.nn.Sequential(*model.later_modules).eval()

    def select(**inputs: Any) -> dict[str, Any]:
        outputs = forward(**inputs)
        if job.exports_pooling:
            features = network.later_modules({**inputs, "token_embeddings": outputs.last_hidden_state})
            return {"sentence_embedding": features["sentence_embedding"][:, : model.truncate_dim]}
        if job.kind == "image-embedding":
            return {"pooler_output": image_embedding(outputs)}
        return {name: outputs[name] for name in job.output_names}

    network.forward = select


def export(job: Job, model: ExportedModel, preprocessor: Any, file: Path) -> None:
    import torch
    from onnx_ir.passes.common import RemoveUnusedNodesPass
    from transformers.exporters.configs import OnnxConfig
    from transformers.exporters.exporter_onnx import OnnxExporter

    inputs, axes = example_inputs(job, preprocessor)
    network = model.network
    network.config.use_cache = False
    keep_needed_outputs(job, model)
    shapes = {name: dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for name in inputs}
    exporter: Any = OnnxExporter()  # type: ignore[no-untyped-call]
    program = exporter.export(network, inputs, OnnxConfig(dynamic_shapes=shapes, opset_version=OPSET)).program

    RemoveUnusedNodesPass()(program)
    name_axes(program.graph, axes)
    for node in program.graph.all_nodes():
        # The exporter's stack traces hold this machine's paths.
        node.metadata_props.clear()
    file.parent.mkdir(parents=True, exist_ok=True)
    exporter.save_program(program, file)


def name_axes(graph: Any, axes: dict[int, str]) -> None:
    """Names the free axes. The exporter may give each input's its own symbol, which hides that they are one axis."""
    names = {str(value.shape[index]): name for value in graph.inputs for index, name in axes.items()}
    symbol = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b")
    for value in [*graph.inputs, *(output for node in graph.all_nodes() for output in node.outputs)]:
        if value.shape is not None:
            value.shape = type(value.shape)(
                [
                    size if isinstance(size, int) else size.value and symbol.sub(lambda m: names[m[0]], size.value)
                    for size in value.shape
                ]
            )
