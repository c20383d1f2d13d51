"""The Python half of `nereid optimize`: runs one conversion with the makers' own tools.

The one argument is a file with a `ConversionJob` as JSON. The result is one line of JSON on standard output.
"""

import json
import os
import signal
import sys
import threading
import warnings
from importlib import import_module
from pathlib import Path

from conversion_job import ConversionJob, Converted, Unconvertible

EXPORTERS = {"torchscript": "from_torch", "torch_export": "from_torch", "saved_model": "from_tensorflow"}


def convert(job: ConversionJob) -> Converted:
    kind = job.source["kind"]
    # Each module imports its own framework, which the Python for another need not have.
    if job.conversion.startswith("onnx-"):
        module = "lower_precision"
    elif job.tree_answer:
        module = "from_trees"
    else:
        module = EXPORTERS.get(kind, "batch_axis")
    converted: Converted = import_module(module).convert(job)
    if job.conversion == "onnx" and kind != "onnx" and job.may_free_batch:
        converted |= import_module("batch_axis").free_batch_axis(job, converted["path"], converted.pop("example", None))
    converted.pop("example", None)
    return converted


def end_with_parent() -> None:
    """Standard input closes when the command is killed, and a compiler must not outlive it."""
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    # What the libraries print goes to standard error, so that it cannot be taken for the result.
    result_file = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=end_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")
    job = ConversionJob(**json.loads(Path(sys.argv[1]).read_text()))
    try:
        result = convert(job)
        result["tools"] = {name: sys.modules[name].__version__ for name in job.packages if name in sys.modules}
    except Unconvertible as error:
        result = {"error": str(error)}
    except Exception as error:
        first_paragraph = " ".join(str(error).strip().split("\n\n")[0].split())
        result = {"error": f"{type(error).__name__}: {first_paragraph[:400]}; the converter does not take this model"}
    print(json.dumps(result), file=result_file, flush=True)


if __name__ == "__main__":
    main()
