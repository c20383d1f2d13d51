"""Saves and runs ONNX models."""

from pathlib import Path

import onnx
import onnxruntime
from conversion_job import Arrays

# A protobuf message must be under 2 GiB, so larger weights go in a file of their own.
MAX_INLINE_BYTES = 1 << 30


def is_large(model: onnx.ModelProto) -> bool:
    return sum(len(weights.raw_data) for weights in model.graph.initializer) > MAX_INLINE_BYTES


def save(model: onnx.ModelProto, path: str) -> None:
    data = Path(f"{path}.data")
    # ONNX would append to an earlier one.
    data.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=is_large(model), location=data.name)


def required_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    constants = {weights.name for weights in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in constants]


def fixed_rows(model: onnx.ModelProto) -> int | None:
    """The size of the inputs' first axis, if they all have the same fixed one."""
    sizes = {dim.dim_value for value in required_inputs(model) for dim in value.type.tensor_type.shape.dim[:1]}
    return (sizes.pop() or None) if len(sizes) == 1 else None


def run(path: str, names: list[str], arrays: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return list(session.run(None, dict(zip(names, arrays, strict=True))))
