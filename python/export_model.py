"""The Python half of `nereid pull`: records what a model's own library answers, and exports the model to ONNX.

The one argument is a `Job` as JSON. Each line on standard output is a JSON message for ts/tools/pull/library.ts.
"""

import base64
import io
import json
import os
import pickle
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The oldest opset that torch's exporter writes without converting, so the most runtimes can read the file.
OPSET = 18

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
IMAGES = [((224, 224), "PNG"), ((640, 427), "JPEG"), ((300, 400), "PNG"), ((97, 64), "PNG")]

Inputs = dict[str, str]


class Refusal(Exception):
    """An error that names its own fix. Its text follows the model's name."""


@dataclass
class Job:
    folder: str
    """The model's files. Its weights arrive only once they are asked for."""
    transformer: str
    """The folder that has config.json: `folder`, or one inside it."""
    kind: str
    """One of embedding, cross-encoder, text-classification, entities and image-classification."""
    is_raw: bool
    """Set for the network's own output, in place of the task's answer."""
    positions: int | None
    """The most tokens that the network can take."""
    trust_remote_code: bool
    output: str | None
    """The folder to export to, if an export is wanted."""

    @property
    def output_name(self) -> str:
        return "last_hidden_state" if self.kind == "embedding" else "logits"

    @property
    def loading(self) -> dict[str, Any]:
        return {"trust_remote_code": self.trust_remote_code, "local_files_only": True}


@dataclass
class Reference:
    """A model as its own library runs it."""

    library: str
    network: Any
    answer: Callable[[Inputs], object]


def load_preprocessor(job: Job) -> Any:
    from transformers import AutoImageProcessor, AutoTokenizer

    if job.kind == "image-classification":
        return AutoImageProcessor.from_pretrained(job.transformer, backend="pil", **job.loading)
    tokenizer = AutoTokenizer.from_pretrained(job.transformer, **job.loading)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Refusal(f"has a {type(tokenizer).__name__}, which makes no tokenizer.json; serve it as a Python model")
    return tokenizer


def limit_length(tokenizer: Any, job: Job) -> None:
    """A tokenizer that states no limit would make the library fail on a long text."""
    tokenizer.model_max_length = min(tokenizer.model_max_length, job.positions or tokenizer.model_max_length)


def network_options() -> dict[str, Any]:
    # A config could name an attention kernel to download, which is code. Eager attention also exports more simply.
    return {"dtype": "float32", "attn_implementation": "eager"}


def load_sentence_transformer(job: Job) -> Reference:
    import sentence_transformers as library

    is_embedder = job.kind == "embedding"
    model_class: Any = library.SentenceTransformer if is_embedder else library.CrossEncoder
    model = model_class(job.folder, device="cpu", model_kwargs=network_options(), **job.loading)
    limit_length(model.tokenizer, job)

    def answer(inputs: Inputs) -> object:
        if is_embedder:
            return model.encode(inputs["text"]).tolist()
        return model.predict([(inputs["text"], inputs["text_pair"])]).reshape(-1).tolist()

    return Reference(f"sentence-transformers {library.__version__}", model.transformers_model, answer)


def load_network(job: Job) -> Any:
    import transformers

    auto_class: Any = {
        "embedding": transformers.AutoModel,
        "text-classification": transformers.AutoModelForSequenceClassification,
        "entities": transformers.AutoModelForTokenClassification,
        "image-classification": transformers.AutoModelForImageClassification,
    }[job.kind]
    return auto_class.from_pretrained(job.transformer, **network_options(), **job.loading)


def load_raw(job: Job, preprocessor: Any) -> Reference:
    import transformers
    from transformers.image_utils import load_image

    network = load_network(job)

    def answer(inputs: Inputs) -> object:
        if "image" in inputs:
            tensors = preprocessor(load_image(inputs["image"]), return_tensors="pt")
        else:
            tensors = preprocessor(**inputs, truncation=True, return_tensors="pt")
        return network(**tensors)[job.output_name].flatten().tolist()

    return Reference(f"transformers {transformers.__version__}", network, answer)


def load_pipeline(job: Job, preprocessor: Any) -> Reference:
    import transformers

    network = load_network(job)
    labels = network.config.id2label
    build: Any = transformers.pipeline

    if job.kind == "entities":
        # The pipeline knows only B- and I-, which the entities step takes the other schemes' prefixes to mean.
        network.config.id2label = {
            index: re.sub("^[EL]-", "I-", re.sub("^[SU]-", "B-", label)) for index, label in labels.items()
        }
        run = build("token-classification", model=network, tokenizer=preprocessor, device="cpu")
    else:
        # Labels may repeat, so the scores are put in order by number.
        network.config.id2label = {index: str(index) for index in labels}
        role = "image_processor" if job.kind == "image-classification" else "tokenizer"
        run = build(job.kind, model=network, device="cpu", **{role: preprocessor})

    def answer(inputs: Inputs) -> object:
        if job.kind == "entities":
            return run(inputs["text"], aggregation_strategy="simple")
        if "image" in inputs:
            scores = run(inputs["image"], top_k=len(labels))
        else:
            [scores] = run([inputs if "text_pair" in inputs else inputs["text"]], top_k=None, truncation=True)
        return [each["score"] for each in sorted(scores, key=lambda each: int(each["label"]))]

    return Reference(f"transformers {transformers.__version__}", network, answer)


def draw_image(size: tuple[int, int], file_format: str) -> str:
    """A picture with edges, detail and three different channels, in base64."""
    from PIL import Image

    fractal = Image.effect_mandelbrot(size, (-2, -1.2, 0.8, 1.2), 30)
    gradients = [draw("L").resize(size) for draw in (Image.linear_gradient, Image.radial_gradient)]
    file = io.BytesIO()
    Image.merge("RGB", [fractal, *gradients]).save(file, file_format)
    return base64.b64encode(file.getvalue()).decode()


def sample_inputs(job: Job, preprocessor: Any) -> list[Inputs]:
    if job.kind == "image-classification":
        return [{"image": draw_image(*image)} for image in IMAGES]
    texts = [*TEXTS, LONG_TEXT]
    if job.kind == "entities":
        # The pipeline joins a long text's windows by another rule than the entities step does.
        return [{"text": text} for text in texts if len(preprocessor.encode(text)) <= preprocessor.model_max_length]
    pairs = [{"text": TEXTS[index % 3], "text_pair": text} for index, text in enumerate(reversed(texts))]
    if job.kind == "cross-encoder":
        return pairs
    return [{"text": text} for text in texts] + (pairs[2:4] if job.kind == "text-classification" else [])


def reload_network(job: Job, network: Any) -> Any:
    """Loads the network anew, free of what the library has set on it, and checks that the files had its weights."""
    fresh, report = type(network).from_pretrained(
        job.transformer, output_loading_info=True, local_files_only=True, **network_options()
    )
    missing = sorted(key for key in report["missing_keys"] if job.kind != "embedding" or "pooler" not in key)
    if missing:
        problem = f"has no weights for {', '.join(missing[:3])}, which a {type(network).__name__} needs"
        raise Refusal(f"{problem}; pull a model that was trained for this task, or name another --task")
    return fresh.eval()


def export(job: Job, network: Any, preprocessor: Any, file: Path) -> None:
    import torch
    from onnx_ir.passes.common import RemoveUnusedNodesPass
    from PIL import Image
    from transformers.exporters.configs import OnnxConfig
    from transformers.exporters.exporter_onnx import OnnxExporter

    # The samples have three rows, since an axis of size 1 would be exported as fixed.
    if job.kind == "image-classification":
        inputs = {"pixel_values": preprocessor([Image.new("RGB", (64, 64))] * 3, return_tensors="pt").pixel_values}
        axes = ["batch"]
    else:
        tokens = preprocessor([TEXTS[2]] * 3, truncation=True, return_attention_mask=True, return_tensors="pt")
        inputs = dict(tokens)
        inputs["attention_mask"][0, -1] = 0
        axes = ["batch", "sequence"]
    network.config.use_cache = False
    shapes = {name: dict.fromkeys(range(len(axes)), torch.export.Dim.DYNAMIC) for name in inputs}
    exporter: Any = OnnxExporter()  # type: ignore[no-untyped-call]
    program = exporter.export(network, inputs, OnnxConfig(dynamic_shapes=shapes, opset_version=OPSET)).program

    graph = program.graph
    for unused in [value for value in graph.outputs if value.name != job.output_name]:
        graph.outputs.remove(unused)
    RemoveUnusedNodesPass()(program)
    name_axes(graph, axes)
    for node in graph.all_nodes():
        # The exporter's stack traces hold this machine's paths.
        node.metadata_props.clear()
    file.parent.mkdir(parents=True, exist_ok=True)
    exporter.save_program(program, file)


def name_axes(graph: Any, axes: list[str]) -> None:
    """Names the free axes. The exporter may give each input's its own symbol, which hides that they are one axis."""
    names = {str(value.shape[index]): name for value in graph.inputs for index, name in enumerate(axes)}
    symbol = re.compile(rf"\b({'|'.join(map(re.escape, names))})\b")
    for value in [*graph.inputs, *(output for node in graph.all_nodes() for output in node.outputs)]:
        if value.shape is not None:
            value.shape = type(value.shape)(
                [
                    size if isinstance(size, int) else size.value and symbol.sub(lambda m: names[m[0]], size.value)
                    for size in value.shape
                ]
            )


def summarize(error: Exception) -> str:
    first_paragraph = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {first_paragraph[:400]}"


def run(job: Job, send: Callable[..., None]) -> None:
    send(step="loading transformers")
    from transformers import AutoConfig

    AutoConfig.from_pretrained(job.transformer, **job.loading)
    preprocessor = load_preprocessor(job)
    if job.kind != "image-classification":
        if job.output:
            preprocessor.save_pretrained(job.output)
        limit_length(preprocessor, job)
    send(needsWeights=True)
    if not sys.stdin.readline():
        return

    send(step="running the model in its own library")
    if job.is_raw:
        reference = load_raw(job, preprocessor)
    elif job.kind in ("embedding", "cross-encoder"):
        reference = load_sentence_transformer(job)
    else:
        reference = load_pipeline(job, preprocessor)
    network = reload_network(job, reference.network)
    samples = [{"inputs": each, "answer": reference.answer(each)} for each in sample_inputs(job, preprocessor)]
    library = reference.library
    del reference
    if job.output:
        send(step="exporting to ONNX")
        try:
            export(job, network, preprocessor, Path(job.output, "model.onnx"))
        except Exception as error:
            fix = "pull an ONNX conversion of it, or serve it as a Python model"
            raise Refusal(f"cannot be exported to ONNX ({summarize(error)}); {fix}") from error
    send(reference={"library": library, "samples": samples})


def main() -> None:
    # What the libraries print goes to standard error, so that it cannot be taken for a message.
    messages = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(**message: object) -> None:
        print(json.dumps(message, default=float, allow_nan=False), file=messages, flush=True)

    try:
        run(Job(**json.loads(sys.argv[1])), send)
    except Refusal as error:
        send(error=str(error))
    except pickle.UnpicklingError:
        send(error="has a pickle that holds more than tensors, which pull never loads; save the weights as safetensors")
    except Exception as error:
        fix = f"check that its files are complete, and that {sys.executable} can load it"
        send(error=f"does not run in its own library ({summarize(error)}); {fix}")


if __name__ == "__main__":
    main()
