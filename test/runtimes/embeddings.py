"""Prints how OpenAI's client, on a server, compares with sentence-transformers: URL CACHE."""

import argparse
import collections
import inspect
import json
import os
import sys

url, os.environ["HF_HUB_CACHE"] = sys.argv[1:]

import numpy as np  # noqa: E402
import openai  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402

documented = [member for module in (argparse, collections, inspect) for member in vars(module).values()]
sentences = sorted({(inspect.getdoc(member) or "").split("\n\n")[0] for member in documented} - {""})[:96]
# The first is cut at the 256 tokens that only the original model's files name. The second is past tokenizer.json's 128.
texts = [" ".join(sentences), " ".join(sentences)[:900], "서울은 대한민국의 수도이다 🇰🇷", "Ünïcödé 😀", " ", *sentences]

reference = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
expected = reference.encode(texts)
client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def compare(rows, **request):
    response = client.embeddings.create(**request)
    actual, wanted = np.array([item.embedding for item in response.data]), expected[rows]
    cosines = (actual * wanted).sum(axis=1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(wanted, axis=1)
    tokens = reference.tokenizer(texts[rows], truncation=True, max_length=reference.max_seq_length)["input_ids"]
    return {
        "count": len(actual),
        "cosine": cosines.min(),
        "difference": np.abs(actual - wanted).max(),
        "tokens": [response.usage.prompt_tokens, sum(map(len, tokens))],
    }


def refusal(**request):
    try:
        client.embeddings.create(**request)
    except openai.APIStatusError as error:
        return [type(error).__name__, error.code, error.param]


results = {
    "list": compare(slice(None), model="Xenova/all-MiniLM-L6-v2", input=texts),
    "floats": compare(slice(0, 8), model="all-MiniLM-L6-v2", input=texts[:8], encoding_format="float"),
    "string": compare(slice(2, 3), model="all-MiniLM-L6-v2", input=texts[2]),
    "refusals": [refusal(model="absent", input="a"), refusal(model="all-MiniLM-L6-v2", input=[1, 2])],
    "models": [model.id for model in client.models.list()],
}
print(json.dumps(results, default=float))
