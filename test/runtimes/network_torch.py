"""Saves one network as TorchScript and ONNX, and its weights, and prints what torch and ONNX Runtime make of it."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

warnings.simplefilter("ignore")
repository, scratch = map(Path, sys.argv[1:])
torch.manual_seed(0)
network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 7 * 7, 10)).eval()
images = 4 * torch.randn(4, 3, 16, 16)

for name in ("onnx", "torchscript"):
    (repository / name / "1").mkdir(parents=True)
torch.jit.trace(network, images).save(repository / "torchscript/1/model.pt")
onnx_file = repository / "onnx/1/model.onnx"
axes = {"image": {0: "batch"}, "scores": {0: "batch"}}
torch.onnx.export(
    network, (images,), onnx_file, input_names=["image"], output_names=["scores"], dynamic_axes=axes, dynamo=False
)
np.savez(scratch / "network.npz", images=images, **network.state_dict())

answers = {
    "images": images.flatten(1).tolist(),
    "torchscript": network(images).tolist(),
    "onnx": onnxruntime.InferenceSession(onnx_file).run(None, {"image": images.numpy()})[0].tolist(),
}
print(json.dumps(answers))
