"""Prints, as JSON, what transformers makes of a prompt, taking the likeliest of 40 tokens."""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
[tokens] = model.generate(**tokenizer(sys.argv[1], return_tensors="pt"), max_new_tokens=40, do_sample=False)
print(json.dumps(tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)))
