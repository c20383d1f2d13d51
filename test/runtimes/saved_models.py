"""Saves tiny seeded models as their libraries do, each in a folder, and prints what those libraries answer.

Usage: FOLDER TEXTS, where TEXTS is a JSON list.
"""

import json
import string
import sys
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from transformers import BertConfig, BertForTokenClassification, BertModel, BertTokenizer, pipeline

root, texts = Path(sys.argv[1]), json.loads(sys.argv[2])
torch.manual_seed(0)

letters = string.ascii_lowercase
vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
tokenizer = BertTokenizer({token: index for index, token in enumerate(vocabulary)}, model_max_length=96)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
settings = {"vocab_size": len(vocabulary), "max_position_embeddings": 96, "initializer_range": 0.5, **sizes}

BertModel(BertConfig(**settings)).save_pretrained(root / "base")
tokenizer.save_pretrained(root / "base")
embedder = SentenceTransformer(
    modules=[Transformer(str(root / "base"), max_seq_length=48), Pooling(16, "mean"), Normalize()],
    prompts={"query": "find "},
    default_prompt_name="query",
    device="cpu",
)
embedder.save(str(root / "embedder"), create_model_card=False)

# As older releases saved a model: pickled weights, and a vocabulary with no tokenizer.json.
tagger = BertForTokenClassification(BertConfig(id2label={0: "O", 1: "B-PER", 2: "I-PER"}, **settings)).eval()
tagger.config.architectures = [type(tagger).__name__]


class Payload:
    """Unpickling this prints a word."""

    def __reduce__(self):
        return print, ("unpickled",)


for name, weights in {"tagger": tagger.state_dict(), "pickled": {**tagger.state_dict(), "more": Payload()}}.items():
    tagger.config.save_pretrained(root / name)
    (root / name / "vocab.txt").write_text("\n".join(vocabulary))
    torch.save(weights, root / name / "pytorch_model.bin")

entities = pipeline("ner", model=tagger, tokenizer=tokenizer, aggregation_strategy="simple", device="cpu")(texts)
print(json.dumps({"embeddings": embedder.encode(texts).tolist(), "entities": entities}, default=float))
