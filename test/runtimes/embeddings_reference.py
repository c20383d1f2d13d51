"""Prints texts, with the embedding that sentence-transformers gives each and its number of tokens: CACHE."""

import argparse
import collections
import inspect
import json
import os
import sys

os.environ["HF_HUB_CACHE"] = sys.argv[1]

from sentence_transformers import SentenceTransformer  # noqa: E402

documented = [member for module in (argparse, collections, inspect) for member in vars(module).values()]
sentences = sorted({(inspect.getdoc(member) or "").split("\n\n")[0] for member in documented} - {""})[:96]
# The first is cut at the 256 tokens that only the original model's files name. The second is past tokenizer.json's 128.
texts = [" ".join(sentences), " ".join(sentences)[:900], "서울은 대한민국의 수도이다 🇰🇷", "Ünïcödé 😀", " ", *sentences]

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
tokens = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
print(json.dumps({"texts": texts, "embeddings": model.encode(texts).tolist(), "tokens": list(map(len, tokens))}))
