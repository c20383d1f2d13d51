"""Prints what the tokenizers library makes of each of a JSON list of pairs of texts: FILE MAX_LENGTH PAIRS."""

import json
import sys

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file(sys.argv[1])
tokenizer.no_padding()
tokenizer.enable_truncation(int(sys.argv[2]))


def describe(encoded):
    return {
        "input_ids": encoded.ids,
        "token_type_ids": encoded.type_ids,
        "special_tokens_mask": encoded.special_tokens_mask,
        "word_ids": [-1 if word is None else word for word in encoded.word_ids],
        "offsets": [edge for span in encoded.offsets for edge in span],
    }


print(json.dumps([describe(tokenizer.encode(*texts)) for texts in json.loads(sys.argv[3])]))
