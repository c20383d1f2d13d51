"""The baseline: copy a batch in from pinned memory, run it, copy it out, and wait. Prints rows per second.

Usage: serial_loop.py FOLDER DEVICE SECONDS, where export.py wrote the folder.
"""

import sys
import time
import warnings
from pathlib import Path

import torch

# TorchScript profiles and recompiles over its first runs.
WARM_UP_RUNS = 5


@torch.inference_mode()
def rows_per_second(folder: Path, device: str, seconds: float) -> float:
    on_gpu = device != "cpu"
    model = torch.jit.load(folder / "1/model.pt", map_location=device)  # type: ignore[no-untyped-call]
    inputs = [tensor.pin_memory() if on_gpu else tensor for tensor in torch.load(folder / "inputs.pt")]
    example = model(*(tensor.to(device) for tensor in inputs))
    output = torch.empty_like(example, device="cpu", pin_memory=on_gpu)

    def run() -> None:
        output.copy_(model(*(tensor.to(device, non_blocking=True) for tensor in inputs)), non_blocking=True)
        if on_gpu:
            torch.cuda.synchronize()

    for _ in range(WARM_UP_RUNS):
        run()
    started, runs = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        run()
        runs += 1
    return runs * len(output) / (time.perf_counter() - started)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    folder, device, seconds = sys.argv[1:]
    print(rows_per_second(Path(folder), device, float(seconds)))
