"""Prints real paragraphs as JSON, in a fixed order that mixes their lengths.

Usage: paragraphs.py MIN_WORDS MAX_WORDS. A shorter paragraph is left out, and a longer one is cut.
They are the help topics of the Python that runs this, by the Python Software Foundation's contributors.
"""

import json
import sys
import zlib
from pydoc_data.topics import topics


def paragraphs(min_words: int, max_words: int) -> list[str]:
    blocks = [block.split() for topic in topics.values() for block in topic.split("\n\n")]
    found = {" ".join(words[:max_words]) for words in blocks if len(words) >= min_words}
    return sorted(found, key=lambda text: (zlib.crc32(text.encode()), text))


if __name__ == "__main__":
    print(json.dumps(paragraphs(*map(int, sys.argv[1:]))))
