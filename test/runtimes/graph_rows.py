"""Saves models that do and do not mix rows, as SavedModels, GraphDefs and IR, and prints their lone answers."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import openvino as ov
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

folder = Path(sys.argv[1])
rows = np.float32(json.loads(sys.argv[2]))
layers = keras.layers
keras.utils.set_random_seed(0)
# No probe would think of it.
RARE = 12.0


def branch(x: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.reduce_any(x == RARE), lambda: x * 0, lambda: x * 2)


def select(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reduce_any(x == RARE), x * 0, x * 2)


def transposed(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reduce_any(tf.transpose(x) == RARE, -1), x * 0, x * 2)


def first_row(x: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.reshape(x[:1, :1], []) == RARE, lambda: x * 0, lambda: x * 2)


def loop(x: tf.Tensor) -> tf.Tensor:
    """The callers' values reach its condition only through what the body carries."""
    steps = x[:1, :1]
    return tf.while_loop(
        lambda count, seen, _: count < seen,
        lambda count, _, y: (count + 1, tf.reshape(steps, []), y + 1),
        (0.0, 1.0, x),
    )[2]


def network(*steps: layers.Layer) -> Callable[[tf.Tensor], tf.Tensor]:
    return keras.Sequential([keras.Input([4]), *steps, layers.Flatten(), layers.Dense(2, "softmax")])


def transformer() -> Callable[[tf.Tensor], tf.Tensor]:
    x = keras.Input([4])
    tokens = layers.Embedding(64, 8)(x)
    attended = layers.LayerNormalization()(tokens + layers.MultiHeadAttention(2, 4)(tokens, tokens))
    return keras.Model(x, layers.Dense(2)(layers.GlobalAveragePooling1D()(attended)))


models = {
    **{compute.__name__: compute for compute in [branch, select, transposed, first_row, loop]},
    "convolution": network(layers.Reshape([2, 2, 1]), layers.Conv2D(3, 1), layers.BatchNormalization()),
    "recurrent": network(layers.Reshape([4, 1]), layers.LSTM(3)),
    "transformer": transformer(),
    "mapped": lambda x: tf.map_fn(lambda row: row * 2, x),
}
answers = {}
for name, compute in models.items():
    serve = tf.function(lambda x, compute=compute: {"y": tf.ensure_shape(compute(x), [None, None])})
    signature = serve.get_concrete_function(tf.TensorSpec([None, 4], tf.float32, "x"))
    answers[name] = [signature(tf.constant(row[None]))["y"].numpy()[0].tolist() for row in rows]
    module = tf.Module()
    module.weights = list(signature.variables)
    saved = folder / "savedmodel" / name / "model.savedmodel"
    tf.saved_model.save(module, saved, signatures=signature)
    # Freezing also turns branches and loops into the Switch and Merge nodes of TensorFlow 1.
    frozen = convert_variables_to_constants_v2(signature).graph
    tf.io.write_graph(frozen, str(folder / "graphdef" / name), "model.graphdef", as_text=False)
    ov.save_model(ov.convert_model(saved), folder / "ir" / name / "model.xml", compress_to_fp16=False)
print(json.dumps(answers))
