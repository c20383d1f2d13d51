"""Writes microsoft/resnet-50 as ONNX, with JPEG photographs and what transformers makes of them.

Usage: photos.py FOLDER COUNT. FOLDER/model is laid out as on Hugging Face. Photograph N is N.jpg, and N.pixels,
N.logits and N.scores hold its FP32 values at each step. The photographs are made of scikit-learn's two samples.
"""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

MODEL = "microsoft/resnet-50"


def export(network: torch.nn.Module, folder: Path) -> None:
    (folder / "onnx").mkdir(parents=True)
    for name in "config.json", "preprocessor_config.json":
        shutil.copyfile(hf_hub_download(MODEL, name), folder / name)
    torch.onnx.export(
        network,
        (torch.zeros(2, 3, 224, 224),),
        folder / "onnx/model.onnx",
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        dynamo=False,
    )


def photograph(number: int) -> Image.Image:
    """1280x854 pixels. The samples are tiled, since an enlarged picture lacks detail and so is cheap to decode."""
    samples = load_sample_images().images
    tiles = [samples[number >> corner & 1] for corner in range(4)]
    return Image.fromarray(np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])]))


@torch.no_grad()
def main(folder: Path, count: int) -> None:
    network = AutoModelForImageClassification.from_pretrained(MODEL).eval()
    processor = ConvNextImageProcessorPil.from_pretrained(MODEL)
    export(network, folder / "model")
    for number in range(count):
        file = folder / f"{number}.jpg"
        photograph(number).save(file, quality=90)
        pixels = processor(Image.open(file), return_tensors="pt")["pixel_values"]
        logits = network(pixels).logits
        for step, values in {"pixels": pixels, "logits": logits, "scores": logits.softmax(1)}.items():
            values.numpy().tofile(file.with_suffix(f".{step}"))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), int(sys.argv[2]))
