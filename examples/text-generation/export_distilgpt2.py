"""Writes distilgpt2 (Hugging Face, Apache-2.0) into a copy of models/, or into models/ itself: [REPOSITORY]."""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"


class Step(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The next token's logits, given new tokens and the keys and values of those before them."""

    def __init__(self) -> None:
        super().__init__()
        self.gpt: Any = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, tokens: torch.Tensor, past: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        body, (heads, width) = self.gpt.transformer, (12, 64)
        seen = torch.arange(past.shape[0] + tokens.shape[0])
        positions = seen[past.shape[0] :]
        hidden = body.wte(tokens) + body.wpe(positions)
        added = []
        for layer, block in enumerate(body.h):
            projected = block.attn.c_attn(block.ln_1(hidden)).reshape(-1, 3, heads, width)
            added.append(projected[:, 1:])
            keys, values = torch.cat([past[:, layer], added[-1]]).permute(1, 2, 0, 3)
            scores = projected[:, 0].transpose(0, 1) @ keys.transpose(1, 2) / width**0.5
            weights = scores.masked_fill(seen > positions[:, None], float("-inf")).softmax(-1)
            hidden = hidden + block.attn.c_proj((weights @ values).transpose(0, 1).flatten(1))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        return self.gpt.lm_head(body.ln_f(hidden[-1])), torch.stack(added, 1)


repository = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("models")
file = repository / "distilgpt2/1/model.onnx"
file.parent.mkdir(parents=True, exist_ok=True)
torch.onnx.export(
    Step().eval(),
    (torch.tensor([1, 2]), torch.zeros(3, 6, 2, 12, 64)),
    str(file),
    input_names=["tokens", "past"],
    output_names=["logits", "added"],
    dynamic_axes={"tokens": [0], "past": [0], "added": [0]},
    dynamo=False,
)
AutoTokenizer.from_pretrained(NAME).backend_tokenizer.save(str(repository / "generate/1/tokenizer.json"))
