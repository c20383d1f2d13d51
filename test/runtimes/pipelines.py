"""Exports a model as a repository on the hub would hold it, and prints what transformers' pipeline answers.

Usage: TASK MODEL FOLDER INPUTS CACHE, where INPUTS is a JSON list of texts, of pairs of texts, or of images' paths.
"""

import json
import os
import shutil
import sys
from pathlib import Path

task, name, folder, inputs = sys.argv[1], sys.argv[2], Path(sys.argv[3]), json.loads(sys.argv[4])
os.environ["HF_HUB_CACHE"] = sys.argv[5]

import onnx  # noqa: E402
import torch  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from transformers import pipeline  # noqa: E402

reference = pipeline(task, model=name, device="cpu")


class Logits(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.model, self.names = reference.model, names

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True))).logits


def export(target):
    (target / "onnx").mkdir(parents=True)
    shutil.copy(hf_hub_download(name, "config.json"), target)
    if task == "image-classification":
        shutil.copy(hf_hub_download(name, "preprocessor_config.json"), target)
        sample, axes = {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "batch"}
    else:
        sample = reference.tokenizer(["One.", "And a longer one."], padding=True, return_tensors="pt")
        axes = {0: "batch", 1: "sequence"}
        reference.tokenizer.save_pretrained(target)
    file = str(target / "onnx/model.onnx")
    torch.onnx.export(
        Logits(list(sample)).eval(),
        tuple(sample.values()),
        file,
        input_names=list(sample),
        output_names=["logits"],
        dynamic_axes={key: axes for key in sample} | {"logits": axes if task == "ner" else {0: "batch"}},
        dynamo=False,
    )
    if task == "image-classification":
        # As large models are published.
        onnx.save(onnx.load(file), file, save_as_external_data=True, location="model.onnx_data")


export(folder)

if task == "ner":
    strategies = ["simple", "first", "average", "max"]
    answers = {how: [reference(text, aggregation_strategy=how, stride=127) for text in inputs] for how in strategies}
elif name.startswith("cross-encoder/"):
    from sentence_transformers import CrossEncoder

    answers = CrossEncoder(name, device="cpu").predict(inputs).tolist()
else:
    options = {"top_k": 5} if task == "image-classification" else {"truncation": True}
    answers = [reference(each, **options) for each in inputs]
print(json.dumps(answers, default=float))
