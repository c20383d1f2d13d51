"""Writes a BERT embedding model with seeded weights, and prints real texts with torch's vectors for them as JSON.

Usage: embedder.py FOLDER DEVICE LAYERS COUNT MIN_WORDS-MAX_WORDS...
FOLDER is laid out as on Hugging Face, and nothing is downloaded. There is a list of COUNT texts for each range.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import torch
from networks import BertBase
from paragraphs import paragraphs

# The same rule as the Whitespace pre-tokenizer's, on ASCII text.
TOKEN = re.compile(r"\w+|[^\w\s]+")


def write_model(network: BertBase, vocabulary: dict[str, int], folder: Path) -> None:
    tokenizer = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    settings = {
        "tokenizer.json": {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": tokenizer},
        "config.json": {
            "architectures": ["BertModel"],
            "hidden_size": 768,
            "max_position_embeddings": 512,
            "pad_token_id": 0,
        },
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    }
    for name, content in settings.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    sample = network.sample(2)
    torch.onnx.export(
        network,
        tuple(sample.values()),
        folder / "model.onnx",
        input_names=list(sample),
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in [*sample, "last_hidden_state"]},
        dynamo=False,
    )


@torch.no_grad()
def main(folder: Path, device: str, layers: int, count: int, ranges: list[str]) -> None:
    lists = [[text for text in paragraphs(*map(int, words.split("-"))) if text.isascii()][:count] for words in ranges]
    tokens = sorted({token for texts in lists for text in texts for token in TOKEN.findall(text)})
    vocabulary = {token: number for number, token in enumerate(["[PAD]", "[UNK]", *tokens])}
    torch.manual_seed(0)
    network = BertBase().eval()
    del network.layers[layers:]
    write_model(network, vocabulary, folder)
    network.to(device)

    def embed(text: str) -> list[float]:
        ids = torch.tensor([[vocabulary[token] for token in TOKEN.findall(text)]], device=device)
        return list(torch.nn.functional.normalize(network(ids, torch.ones_like(ids)).mean(1))[0].tolist())

    print(json.dumps([[{"text": text, "vector": embed(text)} for text in texts] for texts in lists]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, device, layers, count, *ranges = sys.argv[1:]
    main(Path(folder), device, int(layers), int(count), ranges)
