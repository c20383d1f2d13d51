"""What ts/tools/optimize/converter.ts asks for, and the samples that come with it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Arrays = list[np.ndarray]

# The result of a conversion: the members of converter.ts's `ScriptResult`. It is empty if nothing would change.
Converted = dict[str, Any]


class Unconvertible(Exception):
    """An error that names its own fix."""


@dataclass
class ConversionJob:
    conversion: str
    source: dict[str, str]
    """The `kind` and `path` of the file to convert."""
    output: str
    """The folder to write to."""
    packages: list[str]
    inputs: list[dict[str, Any]] = field(default_factory=list)
    """Each one's `name`, `datatype` and `dims`, which have the batch axis if there is one. -1 is any size."""
    outputs: list[dict[str, Any]] = field(default_factory=list)
    samples: list[list[dict[str, Any]]] = field(default_factory=list)
    """For each sample, each input's `file` of raw values and its `shape`."""
    parameters: dict[str, str] = field(default_factory=dict)
    """The `parameters` of the model's config."""
    tree_answer: dict[str, Any] = field(default_factory=dict)
    """For a tree model, what its output holds: the `AnswerForm` of crates/backend-trees."""
    has_gpu: bool = False
    may_free_batch: bool = False

    def file(self, name: str) -> str:
        return str(Path(self.output, name))

    def load_sample(self, index: int, rows: int | None = None) -> Arrays:
        """A sample's inputs, with its rows repeated or cut to `rows` if that is given."""
        arrays = [
            np.fromfile(saved["file"], numpy_type(tensor["datatype"])).reshape(saved["shape"])
            for tensor, saved in zip(self.inputs, self.samples[index], strict=True)
        ]
        return [with_rows(array, rows) for array in arrays] if rows else arrays


def with_rows(array: np.ndarray, rows: int) -> np.ndarray:
    return np.resize(array, (rows, *array.shape[1:]))


def numpy_type(datatype: str) -> np.dtype:
    return np.dtype(datatype.lower().replace("fp", "float"))


def is_close(given: Arrays, wanted: Arrays) -> bool:
    """Whether two runs differ only by rounding."""
    return all(
        one.shape == other.shape and np.linalg.norm(one.astype(float) - other) <= 1e-4 * np.linalg.norm(other)
        for one, other in zip(given, wanted, strict=True)
    )
