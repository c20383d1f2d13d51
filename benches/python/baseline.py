"""What a server is compared with. Prints rows per second.

Usage: baseline.py serial|replay FOLDER DEVICE SECONDS, where export.py wrote the folder.

serial: copy a batch in from pinned memory, run it, copy it out, and wait.
replay: replay a CUDA graph back to back, with no copies. This is the ceiling.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

# TorchScript profiles and recompiles over its first runs.
WARM_UP_RUNS = 5
REPLAYS_PER_WAIT = 10

Model = Callable[..., torch.Tensor]
# Runs some batches, waits for them, and gives their number.
Step = Callable[[], int]


def serial(model: Model, inputs: list[torch.Tensor], device: str) -> Step:
    on_gpu = device != "cpu"
    inputs = [tensor.pin_memory() if on_gpu else tensor for tensor in inputs]
    output = torch.empty_like(model(*(tensor.to(device) for tensor in inputs)), device="cpu", pin_memory=on_gpu)

    def step() -> int:
        output.copy_(model(*(tensor.to(device, non_blocking=True) for tensor in inputs)), non_blocking=True)
        if on_gpu:
            torch.cuda.synchronize()
        return 1

    return step


def replay(model: Model, inputs: list[torch.Tensor], device: str) -> Step:
    inputs = [tensor.to(device) for tensor in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(*inputs)

    def step(_kept: object = inputs) -> int:
        for _ in range(REPLAYS_PER_WAIT):
            graph.replay()
        torch.cuda.synchronize()
        return REPLAYS_PER_WAIT

    return step


@torch.inference_mode()
def rows_per_second(method: str, folder: Path, device: str, seconds: float) -> float:
    model = torch.jit.load(folder / "1/model.pt", map_location=device)  # type: ignore[no-untyped-call]
    inputs = list(torch.load(folder / "inputs.pt"))
    for _ in range(WARM_UP_RUNS):
        model(*(tensor.to(device) for tensor in inputs))
    step = {"serial": serial, "replay": replay}[method](model, inputs, device)
    step()
    started, batches = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        batches += step()
    return batches * len(inputs[0]) / (time.perf_counter() - started)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    method, folder, device, seconds = sys.argv[1:]
    print(rows_per_second(method, Path(folder), device, float(seconds)))
