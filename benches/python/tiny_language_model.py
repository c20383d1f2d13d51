"""Writes a small Qwen2 with seeded weights and a token for each byte as FILE, and prints its greedy answers."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
FIRST_BYTE = 3
NEAR_TIE = 0.1
MAX_ANSWER = 40
ALIGNMENT = 32

# GGUF's names for transformers' modules.
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def encode(value: Any) -> tuple[int, bytes]:
    """A value's GGUF type, and its bytes."""
    if isinstance(value, list):
        # Lists of numbers are signed, and single ones are not.
        items = [(5, struct.pack("<i", item)) if isinstance(item, int) else encode(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    kind, layout = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(layout, value)


def write_gguf(path: Path, model: Any) -> None:
    config = model.config
    metadata = {
        "general.architecture": "qwen2",
        "qwen2.context_length": config.max_position_embeddings,
        "qwen2.embedding_length": config.hidden_size,
        "qwen2.block_count": config.num_hidden_layers,
        "qwen2.feed_forward_length": config.intermediate_size,
        "qwen2.attention.head_count": config.num_attention_heads,
        "qwen2.attention.head_count_kv": config.num_key_value_heads,
        "qwen2.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256],
        "tokenizer.ggml.add_space_prefix": False,
    }
    weights = model.state_dict()
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(metadata)), b""
    for key, value in metadata.items():
        kind, encoded = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + encoded
    for name, tensor in weights.items():
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        header += encode(name)[1] + struct.pack(f"<I{tensor.dim()}QIQ", tensor.dim(), *tensor.shape[::-1], 0, len(data))
        data += tensor.numpy().tobytes()
    path.parent.mkdir(parents=True)
    path.write_bytes(header + bytes(-len(header) % ALIGNMENT) + data)


def answer(model: Any, prompt: str) -> list[float]:
    """The log probability of each greedy token, up to and including the first near tie."""
    tokens, logprobs = [TOKENS.index("<s>"), *(FIRST_BYTE + byte for byte in prompt.encode())], list[float]()
    while len(logprobs) < MAX_ANSWER:
        values, ids = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1).topk(2)
        logprobs.append(float(values[0]))
        if values[0] - values[1] < NEAR_TIE:
            break
        tokens.append(int(ids[0]))
    return logprobs


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    sizes: dict[str, Any] = {
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    config = Qwen2Config(vocab_size=len(TOKENS), num_key_value_heads=2, initializer_range=0.08, **sizes)
    model = Qwen2ForCausalLM(config).eval()  # type: ignore[no-untyped-call, unused-ignore]
    write_gguf(Path(sys.argv[1]), model)
    prompts = [f"{'shared-' * 10 * (index % 2)}{index}-{'own' * 4 * index}" for index in range(16)]
    print(json.dumps([{"prompt": prompt, "logprobs": answer(model, prompt)} for prompt in prompts]))


main()
