"""Writes a TorchScript model that returns its input, and takes a GPU's memory as a real one does.

Usage: copier.py FILE WEIGHT_BYTES SCRATCH_BYTES_PER_ROW [waits]

Its answer needs only copies, so it is right even on a simulated GPU, whose kernels do nothing.
"""

import sys
import warnings

import torch
from torch import Tensor, nn


class Copier(nn.Module):
    def __init__(self, weight_bytes: int, scratch_bytes_per_row: int, waits: bool) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(max(weight_bytes // 4, 64)), requires_grad=False)
        self.scratch_per_row = scratch_bytes_per_row // 4
        self.waits = waits

    def forward(self, x: Tensor) -> Tensor:
        if self.waits:
            x = x.cpu().to(x.device)
        scratch = torch.empty(x.numel() + 64 + x.size(0) * self.scratch_per_row, device=x.device)
        # A product, so that torch makes a workspace for cuBLAS.
        square = self.weights[:64].view(8, 8)
        torch.mm(square, square, out=scratch[-64:].view(8, 8))
        return scratch[: x.numel()].view_as(x).copy_(x).clone()


if __name__ == "__main__":
    # TorchScript is deprecated, and is what is being served.
    warnings.simplefilter("ignore")
    file, weight_bytes, scratch_bytes_per_row, *rest = sys.argv[1:]
    copier = Copier(int(weight_bytes), int(scratch_bytes_per_row), rest == ["waits"])
    torch.jit.script(copier).save(file)  # type: ignore[no-untyped-call]
