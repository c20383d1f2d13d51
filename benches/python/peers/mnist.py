"""The model call that every peer makes."""

import os
import warnings

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]

NAME, INPUT, OUTPUT = "mnist_cnn", "input__0", "output__0"
IMAGE_SHAPE = (1, 28, 28)


class Classifier:
    def __init__(self) -> None:
        warnings.filterwarnings("ignore", message=".*(torch.jit|not writable).*")
        self._module = torch.jit.load(os.environ["MODEL_FILE"]).eval()  # type: ignore[no-untyped-call]

    def __call__(self, images: Floats) -> Floats:
        with torch.inference_mode():
            scores: Floats = self._module(torch.from_numpy(images)).numpy()
        return scores
