"""Saves the labels and preprocessing of a timm model, which only timm's code has, as transformers' usual files."""

import json
from pathlib import Path
from typing import Any

from job import Refusal


def save_timm_settings(config: Any, preprocessor: Any, folder: Path) -> None:
    from torchvision import transforms

    resize, crop, *_, normalize = preprocessor.val_transforms.transforms
    if type(resize) is not transforms.Resize or type(crop) is not transforms.CenterCrop:
        problem = f"prepares images with {type(resize).__name__} and {type(crop).__name__}"
        raise Refusal(f"{problem}, which the image step cannot follow; serve it as a Python model")
    settings = {
        "image_processor_type": type(preprocessor).__name__,
        "size": resize.size,
        "resample": transforms.functional.pil_modes_mapping[resize.interpolation],
        "crop_size": crop.size,
        "image_mean": normalize.mean.tolist(),
        "image_std": normalize.std.tolist(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps({"id2label": config.id2label}))
