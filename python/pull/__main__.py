"""The Python half of `nereid pull`: records what a model's own library answers, and exports the model to ONNX.

The one argument is a `Job` as JSON. Each line on standard output is a JSON message for ts/tools/pull/library.ts.
"""

import json
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from job import Job, Refusal
from onnx_export import ExportedModel, export
from references import limit_length, load_preprocessor, load_reference, load_trained
from samples import sample_inputs
from timm_settings import save_timm_settings


def summarize(error: Exception) -> str:
    first_paragraph = " ".join(str(error).strip().split("\n\n")[0].split())
    return f"{type(error).__name__}: {first_paragraph[:400]}"


def run(job: Job, send: Callable[..., None]) -> None:
    send(step="loading transformers")
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(job.transformer, **job.loading)
    preprocessor = load_preprocessor(job)
    if config.model_type == "timm_wrapper" and job.output:
        save_timm_settings(config, preprocessor, Path(job.output))
    if not job.takes_images:
        if job.output:
            preprocessor.save_pretrained(job.output)
        limit_length(preprocessor, job)
    send(needsWeights=True)
    if not sys.stdin.readline():
        return

    send(step="running the model in its own library")
    reference = load_reference(job, preprocessor)
    model = ExportedModel(load_trained(job, type(reference.network)), reference.later_modules, reference.truncate_dim)
    samples = [{"inputs": each, "answer": reference.answer(each)} for each in sample_inputs(job, preprocessor)]
    library = reference.library
    del reference
    if job.output:
        send(step="exporting to ONNX")
        try:
            export(job, model, preprocessor, Path(job.output, "model.onnx"))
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
