"""Extractive question answering with the settings of the pipeline that transformers had until version 5."""

from typing import Any

WINDOW_TOKENS = 384
STRIDE = 128
MAX_ANSWER_TOKENS = 15


def find_answer(network: Any, tokenizer: Any, question: str, context: str) -> dict[str, float]:
    """The likeliest span in any window of the context, widened to whole words."""
    import torch

    length = min(tokenizer.model_max_length, WINDOW_TOKENS)
    windows = tokenizer(
        question,
        context,
        truncation="only_second",
        max_length=length,
        stride=min(STRIDE, length // 2),
        return_overflowing_tokens=True,
    )
    answers = []
    for index, encoding in enumerate(windows.encodings):
        with torch.no_grad():
            outputs = network(**{name: torch.tensor([windows[name][index]]) for name in tokenizer.model_input_names})
        is_context = torch.tensor([sequence == 1 for sequence in encoding.sequence_ids])
        is_first = torch.arange(len(is_context)) == 0
        starts, ends = (
            logits[0].masked_fill(~(is_context | is_first), -torch.inf).softmax(0) * is_context
            for logits in (outputs.start_logits, outputs.end_logits)
        )
        scores = starts.outer(ends).triu().tril(MAX_ANSWER_TOKENS - 1)
        first, last = (
            encoding.word_to_chars(encoding.word_ids[token], 1) for token in divmod(int(scores.argmax()), len(ends))
        )
        answers.append({"score": float(scores.max()), "start": first[0], "end": last[1]})
    return max(answers, key=lambda answer: answer["score"])
