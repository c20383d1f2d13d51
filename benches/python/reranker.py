"""Prints a cross-encoder's scores as JSON. Usage: reranker.py FOLDER REQUESTS, a JSON file of queries and documents."""

import json
import sys
from pathlib import Path

from sentence_transformers import CrossEncoder

if __name__ == "__main__":
    model = CrossEncoder(sys.argv[1], device="cpu")
    requests = json.loads(Path(sys.argv[2]).read_text())
    pairs = [[(request["query"], document) for document in request["documents"]] for request in requests]
    right = [model.predict(each, batch_size=4).tolist() for each in pairs]
    model.tokenizer.model_input_names = ["input_ids", "attention_mask"]
    untyped = [model.predict(each, batch_size=4).tolist() for each in pairs]
    print(json.dumps({"right": right, "withoutTokenTypes": untyped}))
