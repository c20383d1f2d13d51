"""Prints real paragraphs as JSON, in a fixed order that mixes their lengths.

Usage: paragraphs.py MIN_WORDS MAX_WORDS. A shorter paragraph is left out, and a longer one is cut.
They are the help topics of the Python that runs this, by the Python Software Foundation's contributors.
"""

import json
import re
import sys
import zlib
from pydoc_data.topics import topics

if __name__ == "__main__":
    min_words, max_words = map(int, sys.argv[1:])
    blocks = [block for topic in topics.values() for block in topic.split("\n\n")]
    # Tables and underlined headings are not prose, and each character of their rules is a token.
    paragraphs = [block.split() for block in blocks if not re.search(r"[-=*~]{4}", block)]
    found = {" ".join(words[:max_words]) for words in paragraphs if len(words) >= min_words}
    print(json.dumps(sorted(found, key=lambda text: (zlib.crc32(text.encode()), text))))
