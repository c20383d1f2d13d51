"""Gives an ONNX model that was exported at one batch size a free batch axis, where its graph allows that."""

import os

import numpy as np
import onnx
import onnx_files
from conversion_job import Arrays, ConversionJob, Converted, is_close
from onnx import numpy_helper


def rewrite_reshapes(graph: onnx.GraphProto, rows: int) -> None:
    """Frees each constant shape that starts with the batch size. The caller finds out whether it meant that."""
    constants = {weights.name: weights for weights in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for index, node in enumerate(graph.node):
        if node.op_type != "Reshape" or node.input[1] not in constants or not constants[node.input[1]].dims:
            continue
        shape = numpy_helper.to_array(constants[node.input[1]]).copy()
        if shape[0] != rows:
            continue
        # A shape may have one -1. A 0 copies the size from the input, unless `allowzero` is set.
        shape[0] = 0 if -1 in shape else -1
        del node.attribute[:]
        node.input[1] = f"free_batch_shape_{index}"
        graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))


def free_batch_axis(job: ConversionJob, path: str, example: dict[str, np.ndarray] | None = None) -> Converted:
    model = onnx.load(path)
    rows = onnx_files.fixed_rows(model)
    if not rows:
        return {}
    names = list(example) if example else [tensor["name"] for tensor in job.inputs]
    first = list(example.values()) if example else job.load_sample(0, rows)
    # The second batch differs from the first, so that rows which mix are seen to.
    second: Arrays = [np.flip(array, -1).copy() for array in first]

    rewrite_reshapes(model.graph, rows)
    del model.graph.value_info[:]
    for value in [*onnx_files.required_inputs(model), *model.graph.output]:
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_param = "batch"
    trial = os.path.abspath("model.onnx")
    onnx_files.save(model, trial)
    try:
        apart = zip(onnx_files.run(path, names, first), onnx_files.run(path, names, second), strict=True)
        together = onnx_files.run(trial, names, [np.concatenate(pair) for pair in zip(first, second, strict=True)])
        if not is_close(together, [np.concatenate(pair) for pair in apart]):
            return {}
    except Exception:
        return {}
    onnx_files.save(onnx.load(trial), job.file("model.onnx"))
    return {"path": job.file("model.onnx"), "freedBatch": rows}


def convert(job: ConversionJob) -> Converted:
    return free_batch_axis(job, job.source["path"])
