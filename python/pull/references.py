"""Runs a model as its own library does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from answer_spans import find_answer
from job import Inputs, Job, Refusal

# How many of the best boxes of an image are compared.
COMPARED_BOXES = 3


@dataclass
class Reference:
    """A model as its own library runs it."""

    library: str
    network: Any
    answer: Callable[[Inputs], object]
    later_modules: Sequence[Any] = ()
    """The modules of sentence-transformers that follow the network."""
    truncate_dim: int | None = None


def load_preprocessor(job: Job) -> Any:
    from transformers import AutoImageProcessor, AutoTokenizer

    if job.takes_images:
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

    name = f"sentence-transformers {library.__version__}"
    return Reference(name, model.transformers_model, answer, list(model)[1:], getattr(model, "truncate_dim", None))


def load_network(job: Job) -> Any:
    import transformers

    auto_class: Any = {
        "embedding": transformers.AutoModel,
        "text-classification": transformers.AutoModelForSequenceClassification,
        "entities": transformers.AutoModelForTokenClassification,
        "answers": transformers.AutoModelForQuestionAnswering,
        "image-embedding": transformers.AutoModel,
        "detection": transformers.AutoModelForObjectDetection,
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
            tensors = preprocessor(*inputs.values(), truncation=True, return_tensors="pt")
        return network(**tensors)[job.output_names[0]].flatten().tolist()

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


def load_answerer(job: Job, tokenizer: Any) -> Reference:
    import transformers

    network = load_network(job)
    return Reference(
        f"transformers {transformers.__version__}", network, lambda inputs: [find_answer(network, tokenizer, **inputs)]
    )


def image_embedding(outputs: Any) -> Any:
    """The projected vector, or else the pooled one, or for a network with no pooler its first token's."""
    pooled = outputs.get("image_embeds", outputs.get("pooler_output"))
    # A convolutional network's has two more axes of size 1.
    return outputs.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def load_image_embedder(job: Job, preprocessor: Any) -> Reference:
    import transformers
    from transformers.image_utils import load_image

    [architecture, *_] = transformers.AutoConfig.from_pretrained(job.transformer, **job.loading).architectures or [""]
    has_projection = architecture.endswith("WithProjection")
    network = load_trained(job, getattr(transformers, architecture) if has_projection else transformers.AutoModel)

    def answer(inputs: Inputs) -> object:
        return image_embedding(network(**preprocessor(load_image(inputs["image"]), return_tensors="pt")))[0].tolist()

    return Reference(f"transformers {transformers.__version__}", network, answer)


def load_detector(job: Job, preprocessor: Any) -> Reference:
    """Takes the steps of transformers' pipeline, which would round the boxes to whole pixels."""
    import torch
    import transformers
    from transformers.image_utils import load_image

    network = load_network(job)

    def answer(inputs: Inputs) -> object:
        image = load_image(inputs["image"])
        with torch.no_grad():
            outputs = network(**preprocessor(image, return_tensors="pt"))
        [found] = preprocessor.post_process_object_detection(outputs, 0.0, [(image.height, image.width)])
        boxes = found["boxes"].clamp(min=0).minimum(torch.tensor(image.size * 2))
        return [
            {
                "label": network.config.id2label[int(found["labels"][index])],
                "score": float(found["scores"][index]),
                "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), boxes[index].tolist(), strict=True)),
            }
            for index in found["scores"].argsort(descending=True)[:COMPARED_BOXES]
        ]

    return Reference(f"transformers {transformers.__version__}", network, answer)


def load_reference(job: Job, preprocessor: Any) -> Reference:
    if job.is_raw:
        return load_raw(job, preprocessor)
    if job.kind in ("embedding", "cross-encoder"):
        return load_sentence_transformer(job)
    loaders = {"answers": load_answerer, "image-embedding": load_image_embedder, "detection": load_detector}
    return loaders.get(job.kind, load_pipeline)(job, preprocessor)


def load_trained(job: Job, network_class: Any) -> Any:
    """Loads a network, free of what a library has set on it, and checks that the files had its weights."""
    network, report = network_class.from_pretrained(
        job.transformer, output_loading_info=True, **network_options(), **job.loading
    )
    missing = sorted(report["missing_keys"])
    if job.kind in ("embedding", "image-embedding") and any("pooler" in key for key in missing):
        if job.kind == "image-embedding":
            network.pooler = None
        missing = [key for key in missing if "pooler" not in key]
    if missing:
        problem = f"has no weights for {', '.join(missing[:3])}, which a {type(network).__name__} needs"
        raise Refusal(f"{problem}; pull a model that was trained for this task, or name another --task")
    return network.eval()
