"""Saves a small seeded network in several formats, with samples, and prints its answer for the first: FOLDER."""

import json
import sys
from pathlib import Path

import torch


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.features = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.ReLU())
        self.head = torch.nn.Linear(16, 4)

    def forward(self, image: torch.Tensor, shift: torch.Tensor) -> dict[str, torch.Tensor]:
        pooled = self.features(image).mean((2, 3), keepdim=True).view(image.shape[0], -1)
        return {"logits": self.head(pooled) + shift, "pooled": pooled}


root = Path(sys.argv[1])
torch.manual_seed(0)
network = Network().eval()
images, shifts = torch.rand(64, 3, 8, 8), torch.randn(64, 4)
example = images[:1], shifts[:1]

(root / "models/m/1").mkdir(parents=True)
torch.jit.script(network).save(root / "models/m/1/model.pt")
(root / "models/m/config.pbtxt").write_text("""max_batch_size: 4
input [{ name: "shift" data_type: TYPE_FP32 dims: 4 }, { name: "image" data_type: TYPE_FP32 dims: [3, 8, 8] }]
output [{ name: "pooled" data_type: TYPE_FP32 dims: 16 }, { name: "logits" data_type: TYPE_FP32 dims: 4 }]""")
torch.export.save(torch.export.export(network, example), root / "program.pt2")
torch.onnx.export(
    network,
    example,
    root / "one-row.onnx",
    input_names=["image", "shift"],
    output_names=["logits", "pooled"],
    dynamo=False,
)

data = [
    {"image": image.flatten().tolist(), "shift": shift.tolist()} for image, shift in zip(images, shifts, strict=True)
]
(root / "samples.json").write_text(json.dumps({"data": data}))
print(json.dumps({**data[0], "logits": network(*example)["logits"].flatten().tolist()}))
