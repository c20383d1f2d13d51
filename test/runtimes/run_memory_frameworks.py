"""Saves TensorFlow and OpenVINO models whose memory a small input decides, each as a version folder."""

import sys
from pathlib import Path

import numpy as np
import openvino as ov
import tensorflow as tf

folder = Path(sys.argv[1])
weights = tf.Module()
weights.table = tf.Variable(np.arange(12_000_000, dtype=np.float32))


def count(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(tf.range(x[0]), 0, keepdims=True)


def attention(x: tf.Tensor) -> tf.Tensor:
    column = tf.stack([x, x], 1)
    scores = tf.nn.softmax(tf.matmul(column, column, transpose_b=True))
    # With a second use of the scores, OpenVINO cannot fuse the layer into a kernel that never holds them all.
    return (scores @ column)[:, 0] * tf.reduce_sum(scores, 1)


def table(x: tf.Tensor) -> tf.Tensor:
    return tf.gather(weights.table, tf.cast(x, tf.int32))


for compute in [count, attention, table]:
    serve = tf.function(lambda x, compute=compute: {"y": compute(x)})
    signature = serve.get_concrete_function(tf.TensorSpec([None], tf.float32, "x"))
    saved = folder / "tensorflow" / compute.__name__ / "model.savedmodel"
    tf.saved_model.save(weights if compute is table else tf.Module(), saved, signatures=signature)
    ov.save_model(ov.convert_model(saved), folder / "openvino" / compute.__name__ / "model.xml", compress_to_fp16=False)
