"""Saves TorchScript models in a folder, and prints torch's own answers for mnist_cnn."""

import json
import sys
import warnings
import zipfile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])


class Difference(nn.Module):
    def forward(self, left: Tensor, right: Tensor):
        return left - right, left + right


class Dictionary(nn.Module):
    def forward(self, features: dict[str, Tensor]):
        return {"sum": features["a"] + features["b"], "difference": features["a"] - features["b"]}


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Bounds(nn.Module):
    def forward(self, x: Tensor, margin: Tensor | None = None):
        if margin is None:
            margin = torch.ones_like(x)
        return Pair(x - margin, x + margin)


class Shout(nn.Module):
    def forward(self, words: list[str]):
        return [word + "!" for word in words]


class Same(nn.Module):
    def forward(self, x: Tensor):
        return x


class Transposed(nn.Module):
    def forward(self, x: Tensor):
        return x.transpose(1, 2)


class Positive(nn.Module):
    """Writes to its input before it refuses, as a rerun must not see."""

    def forward(self, x: Tensor):
        x.mul_(2)
        if bool((x < 0).any()):
            raise ValueError("x must be positive")
        return x


class Total(nn.Module):
    def forward(self, x: Tensor):
        return x.sum(0, keepdim=True)


class Leaning(nn.Module):
    """Each row takes a thousandth of its distance from the batch's mean."""

    def forward(self, x: Tensor):
        return x + (x.mean(-2, keepdim=True) - x) / 1000


class Rescaled(nn.Module):
    """Only a value that no probe makes up mixes its rows."""

    def forward(self, x: Tensor):
        return x / (x.max() / 1e6).clamp(min=1.0)


class Decay(nn.Module):
    """Its rows are independent, but it never ends for a value of 1 or more."""

    def forward(self, x: Tensor):
        for row in range(x.size(0)):
            left = 1.0
            while left > 0.001:
                left *= float(x[row, 0])
        return x


class Detector(nn.Module):
    def forward(self, x: Tensor):
        return x[x[:, 0] > 0].flatten().unsqueeze(1)


class Masked(nn.Module):
    def forward(self, x: Tensor):
        return x[x]


class Picker(nn.Module):
    def forward(self, x: Tensor):
        return x[torch.arange(x.size(0)), x.argmax(1)].unsqueeze(1) + torch.where(x > 0, x, 0.0)


class Squeezed(nn.Module):
    def forward(self, x: Tensor):
        return x.squeeze()


class Recurrent(nn.Module):
    """Its state has a row for each of two layers, which a batch of two would pass for its own."""

    def __init__(self):
        super().__init__()
        self.layers = nn.GRU(2, 2, num_layers=2, batch_first=True)

    def forward(self, x: Tensor):
        return self.layers(x.unsqueeze(1))[1]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x: Tensor):
        return self.calls.data.narrow(0, 0, 1).add_(x)


class Mode(nn.Module):
    def forward(self, x: Tensor):
        return torch.tensor([self.training, torch.is_grad_enabled(), (x + 1).is_inference()])


for module in [
    Difference,
    Dictionary,
    Bounds,
    Shout,
    Same,
    Transposed,
    Positive,
    Total,
    Leaning,
    Rescaled,
    Decay,
    Detector,
    Masked,
    Picker,
    Squeezed,
    Recurrent,
    Counter,
    Mode,
]:
    torch.jit.script(module()).save(folder / f"{module.__name__}.pt")
torch.jit.trace(lambda x: x.view(2, 3).flip(1), torch.zeros(2, 3)).save(str(folder / "Fixed.pt"))
torch.jit.trace(nn.Sequential(Detector()), torch.ones(1, 2)).save(folder / "TracedDetector.pt")
torch.jit.trace(lambda x: x[x.bool()], torch.ones(1, 2)).save(str(folder / "Cast.pt"))
torch.jit.trace(lambda x: torch.where(x)[0], torch.ones(1, 2)).save(str(folder / "Where.pt"))

# Its pickle names the class that Torch-TensorRT keeps its engines in.
with zipfile.ZipFile(folder / "Same.pt") as plain, zipfile.ZipFile(folder / "TorchTensorRt.pt", "w") as compiled:
    for name in plain.namelist():
        engine = b"\x80\x02c__torch__.torch.classes.tensorrt\nEngine\nq\x00)\x81}b."
        compiled.writestr(name, engine if name.endswith("/data.pkl") else plain.read(name))

torch.manual_seed(0)
convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]
mnist = nn.Sequential(
    *convolutions, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10), nn.LogSoftmax(1)
)
# Saved in training mode, as people forget not to.
torch.jit.script(mnist).save(folder / "Mnist.pt")
torch.save(mnist.state_dict(), folder / "Checkpoint.pt")
images = 10 * torch.randn(100, 1, 28, 28)
print(json.dumps({"images": images.flatten(1).tolist(), "scores": mnist.eval()(images).tolist()}))
