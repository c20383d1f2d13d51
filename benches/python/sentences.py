"""Prints real sentences of mixed length as JSON, in a fixed order.

They are the documentation strings of the Python that runs this, by the Python Software Foundation's contributors.
"""

import importlib
import inspect
import json
import re
import zlib

MODULES = "argparse collections decimal difflib email functools heapq inspect itertools logging os statistics threading"


def sentences_of(documentation: str) -> list[str]:
    # Indented paragraphs are code or tables.
    paragraphs = [text for text in documentation.split("\n\n") if not re.search(r"^\s|>>>", text, re.MULTILINE)]
    sentences = [part for text in paragraphs for part in re.split(r"(?<=\.) (?=[A-Z])", " ".join(text.split()))]
    return [sentence for sentence in sentences if re.fullmatch(r"[A-Z].* .*\.", sentence)]


if __name__ == "__main__":
    members = [member for name in MODULES.split() for member in vars(importlib.import_module(name)).values()]
    found = {sentence for member in members for sentence in sentences_of(inspect.getdoc(member) or "")}
    print(json.dumps(sorted(found, key=lambda sentence: (zlib.crc32(sentence.encode()), sentence))))
