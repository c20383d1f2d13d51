"""Saves PyTorch models whose memory a small input decides, each as a version folder."""

import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

warnings.simplefilter("ignore")


def place(name: str, file: str) -> str:
    folder = Path(sys.argv[1]) / name
    folder.mkdir(parents=True)
    return str(folder / file)


class Count(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.arange(int(x.item()), dtype=torch.float32).max().reshape(1)


class Attention(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        column = x.reshape(-1, 1).repeat(1, 2)
        # AOTInductor would compile a softmax for a narrow range of lengths.
        scores = torch.exp(column @ column.T)
        return (scores @ column / (scores @ torch.ones_like(column)))[:, 0]


class Table(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.arange(12_000_000, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return self.table[x.long()]


for module in [Count, Attention, Table]:
    torch.jit.script(module()).save(place(f"torchscript/{module.__name__.lower()}", "model.pt"))
program = torch.export.export(Attention(), (torch.ones(100),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
torch._inductor.aoti_compile_and_package(program, package_path=place("aoti/attention", "model.pt2"))
