"""Prints how OpenAI's client, on a server, compares with what embeddings_reference.py printed: URL FILE."""

import json
import sys
from pathlib import Path

import numpy as np
import openai

url, file = sys.argv[1:]
reference = json.loads(Path(file).read_text())
texts = reference["texts"]
expected = np.array(reference["embeddings"])
client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def compare(rows, **request):
    response = client.embeddings.create(**request)
    actual, wanted = np.array([item.embedding for item in response.data]), expected[rows]
    cosines = (actual * wanted).sum(axis=1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(wanted, axis=1)
    return {
        "count": len(actual),
        "cosine": cosines.min(),
        "difference": np.abs(actual - wanted).max(),
        "tokens": [response.usage.prompt_tokens, sum(reference["tokens"][rows])],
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
