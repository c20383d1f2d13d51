"""Writes photographs in several formats, and the pixel values that each processor makes of them: FOLDER CONFIGS."""

import json
import sys
from pathlib import Path

import numpy as np
import sklearn.datasets
import transformers
from PIL import Image
from transformers.image_utils import load_image

folder, processors = Path(sys.argv[1]), json.loads(sys.argv[2])
photos = Path(sklearn.datasets.__file__).parent / "images"
china, flower = (Image.open(photos / name) for name in ("china.jpg", "flower.jpg"))

turned = Image.Exif()
turned[0x0112] = 6
translucent = china.convert("RGBA")
translucent.putalpha(china.convert("L"))

china.save(folder / "china.jpg", quality=90)
flower.save(folder / "flower.jpg", progressive=True)
china.save(folder / "turned.jpg", exif=turned)
china.convert("L").save(folder / "grey.jpg")
china.convert("CMYK").save(folder / "cmyk.jpg")
china.save(folder / "china.png")
china.crop((300, 100, 341, 197)).save(folder / "small.png")
china.quantize(64).save(folder / "palette.png")
translucent.save(folder / "translucent.png")
flower.save(folder / "lossy.webp")
flower.save(folder / "lossless.webp", lossless=True)

files = sorted(path.name for path in folder.iterdir())
for name, config in processors.items():
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_dict(config)
    for file in files:
        values = processor(load_image(str(folder / file)), return_tensors="np")["pixel_values"]
        values.astype(np.float32).tofile(folder / f"{file}.{name}")
print(json.dumps(files))
