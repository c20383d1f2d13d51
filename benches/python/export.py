"""Writes a network's file, with a batch of inputs and torch's own answer, and prints the tensors as JSON.

Usage: export.py NETWORK FILE DEVICE FP32|FP16 ROWS, where FILE is FOLDER/1/model.pt, model.onnx or model.pt2
"""

import contextlib
import json
import sys
import warnings
from pathlib import Path

import torch
from networks import NETWORKS

DATATYPES = {torch.float32: "FP32", torch.float16: "FP16", torch.int64: "INT64"}


def save(folder: Path, name: str, tensor: torch.Tensor) -> dict[str, object]:
    tensor.cpu().numpy().tofile(folder / f"{name}.bin")
    return {"name": name, "datatype": DATATYPES[tensor.dtype], "shape": list(tensor.shape)}


def write_model(network: torch.nn.Module, inputs: dict[str, torch.Tensor], file: Path) -> None:
    example = tuple(inputs.values())
    if file.suffix == ".pt":
        torch.jit.trace(network, example, check_trace=False).save(file)  # type: ignore[no-untyped-call]
    elif file.suffix == ".onnx":
        # Text has a free length too.
        axes = {
            name: {0: "batch", 1: "tokens"} if tensor.ndim == 2 else {0: "batch"} for name, tensor in inputs.items()
        }
        axes["output"] = next(iter(axes.values()))
        names = {"input_names": list(inputs), "output_names": ["output"]}
        torch.onnx.export(network, example, file, dynamic_axes=axes, dynamo=False, **names)  # type: ignore[arg-type]
    else:
        batch = torch.export.Dim("batch", max=64)
        program = torch.export.export(network, example, dynamic_shapes=[{0: batch}] * len(example))
        torch._inductor.aoti_compile_and_package(program, package_path=str(file))


@torch.no_grad()
def export(name: str, file: Path, device: str, dtype: torch.dtype, rows: int) -> dict[str, object]:
    torch.manual_seed(0)
    network = NETWORKS[name]()
    network(**network.sample(4))
    network.eval().to(device, dtype)
    inputs = {
        key: tensor.to(device, dtype if tensor.is_floating_point() else None)
        for key, tensor in network.sample(rows).items()
    }
    with contextlib.redirect_stdout(sys.stderr):
        write_model(network, inputs, file)
    folder = file.parent.parent
    torch.save(tuple(tensor.cpu() for tensor in inputs.values()), folder / "inputs.pt")
    return {
        "inputs": [save(folder, key, tensor) for key, tensor in inputs.items()],
        "output": save(folder, "output", network(**inputs)),
    }


if __name__ == "__main__":
    # TorchScript is deprecated, and is what is being served.
    warnings.simplefilter("ignore")
    name, file, device, precision, rows = sys.argv[1:]
    dtype = {"FP32": torch.float32, "FP16": torch.float16}[precision]
    print(json.dumps(export(name, Path(file), device, dtype, int(rows))))
