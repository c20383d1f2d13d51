"""Prints real sentences' tokens, and what Python's onnxruntime makes of each alone."""

import argparse
import collections
import inspect
import json
import logging
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

model_file, tokenizer_file = sys.argv[1:]
tokenizer = Tokenizer.from_file(tokenizer_file)
tokenizer.no_padding()
session = onnxruntime.InferenceSession(model_file)

documented = [member for module in (argparse, collections, inspect, logging, os) for member in vars(module).values()]
sentences = {(inspect.getdoc(member) or "").split("\n\n")[0] for member in documented} - {""}

cases = []
for sentence in sorted(sentences)[:256]:
    encoded = tokenizer.encode(sentence)
    inputs = {"input_ids": encoded.ids, "attention_mask": encoded.attention_mask, "token_type_ids": encoded.type_ids}
    [expected] = session.run(["last_hidden_state"], {name: np.array([ids]) for name, ids in inputs.items()})
    cases.append({"inputs": inputs, "expected": expected.ravel().tolist()})
print(json.dumps(cases))
