"""References from transformers for test/runtimes/llama.test.ts. The first argument names one of the functions."""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A lead of less than this, in nats, is within the rounding of 16-bit arithmetic.
NEAR_TIE = 0.25


def greedy(model, tokenizer, ids, length):
    """The greedy answer up to its first near tie."""
    made = model.generate(
        torch.tensor([ids]), max_new_tokens=length, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    tokens, logprobs = [], []
    for logits in made.logits:
        values, best = logits[0].log_softmax(-1).topk(2)
        if values[0] - values[1] < NEAR_TIE or best[0] == tokenizer.eos_token_id:
            break
        tokens.append(tokenizer.decode(best[:1]))
        logprobs.append(float(values[0]))
    return {"promptTokens": len(ids), "tokens": tokens, "logprobs": logprobs}


def answers(conversations):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    prompts = tokenizer.apply_chat_template(json.loads(conversations), add_generation_prompt=True)["input_ids"]
    return [greedy(model, tokenizer, ids, 24) for ids in prompts]


def as_text(content):
    """The answer to a question whose special tokens are tokenized as ordinary text."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": "@"}], add_generation_prompt=True, tokenize=False
    )
    head, tail = prompt.split("user\n@")
    middle = tokenizer.encode(f"user\n{content}", split_special_tokens=True)
    return greedy(model, tokenizer, tokenizer.encode(head) + middle + tokenizer.encode(tail), 8)


def seeded(folder, architecture, settings, prompts):
    """Saves a small model with seeded weights and SmolLM2's tokenizer. Gives each prompt's top log probability."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer), initializer_range=0.2, **sizes, **json.loads(settings)
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    rows = [model(torch.tensor([tokenizer.encode(prompt)])).logits[0, -1] for prompt in json.loads(prompts)]
    return [float(row.log_softmax(-1).max()) for row in rows]


def templates(folder, conversations):
    """How each template in a folder renders each conversation, or null if it refuses."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)

    def render(template, conversation):
        try:
            return tokenizer.apply_chat_template(chat_template=template, tokenize=False, **conversation)
        except Exception:
            return None

    files = sorted(Path(folder).glob("*.jinja"))
    return {file.name: [render(file.read_text(), each) for each in json.loads(conversations)] for file in files}


torch.set_grad_enabled(False)
print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
