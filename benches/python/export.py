"""Writes a network as TorchScript, with a batch of inputs and torch's own answer, and prints the tensors as JSON.

Usage: export.py NETWORK FOLDER DEVICE FP32|FP16 ROWS
"""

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


@torch.no_grad()
def export(name: str, folder: Path, device: str, dtype: torch.dtype, rows: int) -> dict[str, object]:
    torch.manual_seed(0)
    network = NETWORKS[name]()
    network(**network.sample(4))
    network.eval().to(device, dtype)
    inputs = {
        key: tensor.to(device, dtype if tensor.is_floating_point() else None)
        for key, tensor in network.sample(rows).items()
    }
    traced = torch.jit.trace(network, tuple(inputs.values()), check_trace=False)  # type: ignore[no-untyped-call]
    traced.save(folder / "1/model.pt")
    torch.save(tuple(tensor.cpu() for tensor in inputs.values()), folder / "inputs.pt")
    return {
        "inputs": [save(folder, key, tensor) for key, tensor in inputs.items()],
        "output": save(folder, "output", network(**inputs)),
    }


if __name__ == "__main__":
    # TorchScript is deprecated, and is what is being served.
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    name, folder, device, precision, rows = sys.argv[1:]
    dtype = {"FP32": torch.float32, "FP16": torch.float16}[precision]
    print(json.dumps(export(name, Path(folder), device, dtype, int(rows))))
