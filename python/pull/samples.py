"""The inputs on which a pipeline is compared with its library."""

import base64
import io
from typing import Any

from job import Inputs, Job

TEXTS = [
    "Yes",
    "A good film.",
    "Ada Lovelace left London for Paris in 1843, and it was not a bad journey at all.",
    "Zoë Ångström of UNESCO didn't pay $1,200.50 in São Paulo!",
    "고양이가 앉았다. 東京は晴れです 🎉 Привет",
    "The Danube flows east through Vienna and Budapest, and the weather there was dull all week. " * 4
    + "Then it rained.",
]
# Longer than the usual limit of 512 tokens, and different at its two ends, so that the side that is cut matters.
LONG_TEXT = (
    "What a wonderful day we had in Rome. " * 40 + "The engine failed, and the night was awful. " * 40 + "The end."
)
QUESTIONS = [
    ("What is good?", TEXTS[1]),
    ("Where did Ada Lovelace go?", TEXTS[2]),
    ("How much did Zoë not pay?", TEXTS[3]),
    ("What flows through Vienna?", TEXTS[5]),
    ("Who left London?", f"{LONG_TEXT} {TEXTS[2]} {TEXTS[4]}"),
]
IMAGES = [((224, 224), "PNG"), ((640, 427), "JPEG"), ((300, 400), "PNG"), ((97, 64), "PNG")]


def draw_image(size: tuple[int, int], file_format: str) -> str:
    """A picture with edges, detail and three different channels, in base64."""
    from PIL import Image

    fractal = Image.effect_mandelbrot(size, (-2, -1.2, 0.8, 1.2), 30)
    gradients = [draw("L").resize(size) for draw in (Image.linear_gradient, Image.radial_gradient)]
    file = io.BytesIO()
    Image.merge("RGB", [fractal, *gradients]).save(file, file_format)
    return base64.b64encode(file.getvalue()).decode()


def sample_inputs(job: Job, preprocessor: Any) -> list[Inputs]:
    if job.takes_images:
        return [{"image": draw_image(*image)} for image in IMAGES]
    if job.kind == "answers":
        return [{"question": question, "context": context} for question, context in QUESTIONS]
    texts = [*TEXTS, LONG_TEXT]
    if job.kind == "entities":
        # The pipeline joins a long text's windows by another rule than the entities step does.
        return [{"text": text} for text in texts if len(preprocessor.encode(text)) <= preprocessor.model_max_length]
    pairs = [{"text": TEXTS[index % 3], "text_pair": text} for index, text in enumerate(reversed(texts))]
    if job.kind == "cross-encoder":
        return pairs
    return [{"text": text} for text in texts] + (pairs[2:4] if job.kind == "text-classification" else [])
