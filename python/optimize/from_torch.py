"""Converts TorchScript and `torch.export` programs to frozen TorchScript, AOTInductor packages and ONNX."""

import itertools
from typing import Any

import numpy as np
import torch
from conversion_job import ConversionJob, Converted, Unconvertible, is_close, numpy_type
from torch.utils import _pytree as pytree
from torch_binding import BoundNetwork, TakesArguments, TakesDictionary, by_position, flatten

OPSET = 18
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# The rows to trace with. An axis of size 1 would be taken for a fixed one.
TRACED_ROWS = 2
# The sizes that a free axis is tried with, to find a bare file's outputs: for tokens, and for an image's side.
TRIED_SIZES = (16, 256)

jit: Any = torch.jit


def names(tensors: list[dict[str, Any]]) -> list[str]:
    return [tensor["name"] for tensor in tensors]


def free_axes(tensor: dict[str, Any], is_fixed: bool) -> list[int]:
    return [axis for axis, size in enumerate(tensor["dims"]) if size == -1 and (axis > 0 or not is_fixed)]


def find_outputs(job: ConversionJob) -> Converted:
    """Runs a TorchScript file at two sizes. An axis that differs between them is free."""
    network = BoundNetwork(jit.load(job.source["path"], "cpu").eval(), names(job.inputs), [], None)

    def run(rows: int, size: int) -> dict[str, torch.Tensor]:
        given = {}
        for tensor in job.inputs:
            shape = [rows, *(size if each == -1 else each for each in tensor["dims"][1:])]
            given[tensor["name"]] = torch.from_numpy(np.ones(shape, numpy_type(tensor["datatype"])))
        return flatten(network.call(given))

    for rows, size in itertools.product((TRACED_ROWS, 1), TRIED_SIZES):
        try:
            small, large = run(rows, size), run(rows, 2 * size)
            if all(tensor.shape[:1] == (rows,) for tensor in small.values()):
                break
            problem = "an output has no row for each of the input's"
        except Exception as error:
            problem = str(error).strip().splitlines()[-1]
    else:
        raise Unconvertible(f"the model fails on such inputs ({problem}); check --input")
    outputs = [
        {
            "name": key if key and not key[0].isdigit() else f"OUTPUT__{index}",
            "datatype": str(tensor.dtype).removeprefix("torch.").replace("float", "fp").upper(),
            "dims": [a if a == b else -1 for a, b in zip(tensor.shape[1:], large[key].shape[1:], strict=True)] or [1],
        }
        for index, (key, tensor) in enumerate(small.items())
    ]
    return {"outputs": outputs, **({"fixedBatch": 1} if rows == 1 else {})}


def export_program(job: ConversionJob) -> Converted:
    """Exports a program as it is, and checks that on its own example."""
    import onnx_files

    program = torch.export.load(job.source["path"])
    args, kwargs = program.example_inputs
    inputs = list(map(str, program.graph_signature.user_inputs))
    wanted = [tensor.numpy() for tensor in flatten(program.module()(*args, **kwargs)).values()]
    outputs = [f"OUTPUT__{index}" for index in range(len(wanted))]
    exported: Any = torch.onnx.export(program, input_names=inputs, output_names=outputs, opset_version=OPSET)
    path = job.file("model.onnx")
    onnx_files.save(exported.model_proto, path)
    arrays = [tensor.numpy() for tensor in pytree.tree_leaves((args, kwargs))]
    if not is_close(onnx_files.run(path, inputs, arrays), wanted):
        raise Unconvertible("the export does not give the program's answers; export the model in eval mode")
    return {"path": path, "example": dict(zip(inputs, arrays, strict=True))}


def load(job: ConversionJob, device: str) -> tuple[Any, Any, int | None]:
    """The network, how it nests its inputs if it is a program, and the one batch size that it takes if it has one."""
    if job.source["kind"] == "torchscript":
        fixed = job.parameters.get("nereid.fixed_batch", "")
        return jit.load(job.source["path"], device).eval(), None, int(fixed) if fixed.isdigit() else None
    from torch.export.passes import move_to_device_pass

    program = move_to_device_pass(torch.export.load(job.source["path"]), device)
    inputs = list(map(str, program.graph_signature.user_inputs))
    rows = next(node for node in program.graph.nodes if node.name == inputs[0]).meta["val"].shape[0]
    is_fixed = isinstance(rows, int) and job.inputs[0]["dims"][0] == -1
    return program.module(check_guards=False), (inputs, program.call_spec.in_spec), rows if is_fixed else None


def compile_package(job: ConversionJob, bound: Any, example: tuple[torch.Tensor, ...], is_fixed: bool) -> str:
    if job.source["kind"] == "torchscript":
        from torch._export.converter import TS2EPConverter

        bound = (
            TS2EPConverter(jit.trace(bound, example, check_trace=False), example).convert().module(check_guards=False)
        )
    ordered = by_position(dict(zip(names(job.inputs), example, strict=True)))
    axes = {each["name"]: dict.fromkeys(free_axes(each, is_fixed), torch.export.Dim.DYNAMIC) for each in job.inputs}
    module = TakesArguments(bound, names(job.inputs), names(job.outputs))
    shapes = {"tensors": tuple(axes[name] for name in ordered)}
    program = torch.export.export(module, tuple(ordered.values()), dynamic_shapes=shapes)
    # Freezing folds normalization layers into the weights, and packs those for the CPU's kernels.
    return torch._inductor.aoti_compile_and_package(
        program, package_path=job.file("model.pt2"), inductor_configs={"freezing": True}
    )


def takes_rows(network: Any, example: tuple[torch.Tensor, ...]) -> bool:
    """Whether a network runs on several rows. One that was traced with `view(1, -1)` does not."""
    try:
        return all(len(output) == TRACED_ROWS for output in network(*example))
    except RuntimeError:
        return False


@torch.no_grad()
def convert(job: ConversionJob) -> Converted:
    if job.conversion == "outputs":
        return find_outputs(job)
    target, _, precision = job.conversion.partition("-")
    if target == "onnx" and job.source["kind"] == "torch_export":
        return export_program(job)
    device = "cuda" if job.has_gpu and target != "onnx" and torch.cuda.is_available() else "cpu"
    network, structure, fixed_rows = load(job, device)
    inputs, outputs = names(job.inputs), names(job.outputs)
    bound = BoundNetwork(network, inputs, outputs, structure, DTYPES.get(precision))
    has_batch_axis = all(tensor["dims"][:1] == [-1] for tensor in job.inputs)

    def load_example(rows: int | None) -> tuple[torch.Tensor, ...]:
        return tuple(torch.from_numpy(array).to(device) for array in job.load_sample(0, rows))

    if has_batch_axis and not fixed_rows and not takes_rows(bound, load_example(TRACED_ROWS)):
        fixed_rows = 1
    example = load_example(fixed_rows or (TRACED_ROWS if has_batch_axis else None))

    if target == "aoti":
        path = compile_package(job, bound, example, bool(fixed_rows))
    elif target == "onnx":
        path = job.file("model.onnx")
        axes = {
            tensor["name"]: {
                axis: f"{tensor['name']}_{axis}" if axis else "batch" for axis in free_axes(tensor, bool(fixed_rows))
            }
            for tensor in job.inputs + job.outputs
        }
        traced = jit.trace(bound, example, check_trace=False)
        options: Any = {"input_names": inputs, "output_names": outputs, "dynamic_axes": axes, "opset_version": OPSET}
        torch.onnx.export(traced, example, path, dynamo=False, **options)
    else:
        path = job.file("model.pt")
        if structure or precision:
            given = dict(zip(inputs, example, strict=True))
            network = jit.trace(TakesDictionary(bound, inputs, outputs), (given,), strict=False, check_trace=False)
            network.training = False
        jit.freeze(network).save(path)
    return {"path": path, **({"fixedBatch": fixed_rows} if fixed_rows else {})}
