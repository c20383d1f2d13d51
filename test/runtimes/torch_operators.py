"""Saves TorchScript that needs more than libtorch's inference, and prints torch's own answers."""

import json
import sys
import warnings
from pathlib import Path

import torch
import torchaudio
import torchvision
from torch import Tensor, nn

warnings.simplefilter("ignore")
torch.manual_seed(0)


class Suppress(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        rows = x.view(-1, 5)
        return torchvision.ops.nms(rows[:, :4], rows[:, 4], 0.5).float()


class DecodeAndFilter(nn.Module):
    """Needs two libraries."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = torchvision.io.decode_png(x.to(torch.uint8)).flatten() / 255
        return torchaudio.functional.lfilter(pixels, torch.tensor([1.0, -0.3]), torch.tensor([0.4, 0.2]))


class Saliency(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x: Tensor) -> Tensor:
        x.requires_grad_(True)
        gradient = torch.autograd.grad([self.layer(x).tanh().sum()], [x])[0]
        assert gradient is not None
        return gradient * x


class Backward(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        x.requires_grad_(True)
        (x**3).sum().backward()
        return x.grad


inputs = {
    Suppress: torch.tensor([0, 0, 10, 10, 0.5, 1, 1, 10, 10, 0.9, 20, 20, 30, 30, 0.7]),
    DecodeAndFilter: torchvision.io.encode_png(torch.randint(255, (1, 2, 4), dtype=torch.uint8)).float(),
    Saliency: torch.randn(3),
    Backward: torch.randn(3),
}
samples = {}
for kind, x in inputs.items():
    module = kind()
    torch.jit.script(module).save(Path(sys.argv[1], f"{kind.__name__}.pt"))
    samples[kind.__name__] = {"x": x.tolist(), "y": module(x).tolist()}
print(json.dumps(samples))
