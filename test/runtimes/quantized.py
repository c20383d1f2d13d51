"""Quantizes an exported text classifier, and prints each text's tokens and ONNX Runtime's answer to it alone.

Usage: EXPORT TARGET TEXTS, where TEXTS is a JSON list.
"""

import json
import sys

import onnxruntime
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoTokenizer

export, target, texts = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
quantize_dynamic(f"{export}/onnx/model.onnx", target)
session, tokenizer = onnxruntime.InferenceSession(target), AutoTokenizer.from_pretrained(export)
tokens = [tokenizer(text, return_tensors="np") for text in texts]
feeds = [{each.name: encoded[each.name] for each in session.get_inputs()} for encoded in tokens]
answers = [{"ids": feed["input_ids"][0].tolist(), "logits": session.run(None, feed)[0][0].tolist()} for feed in feeds]
print(json.dumps(answers))
