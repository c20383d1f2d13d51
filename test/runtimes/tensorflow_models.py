"""Saves small TensorFlow models, each as a version folder, and prints TensorFlow's own answers for one of them."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
folder = Path(sys.argv[1])
words = folder / "words.txt"
words.write_text("zero\none\ntwo\n")


def save(name: str, module: tf.Module, **signatures) -> None:
    tf.saved_model.save(module, folder / name / "model.savedmodel", signatures=signatures)


def traced(compute, **specs: tuple):
    return tf.function(compute).get_concrete_function(**{k: tf.TensorSpec(*v, name=k) for k, v in specs.items()})


def write_graph(name: str, graph: tf.Graph) -> None:
    tf.io.write_graph(graph, str(folder / name), "model.graphdef", as_text=False)


rows = ([None, None], tf.float32)
module = tf.Module()
module.factor = tf.Variable(2.0)
save(
    "signatures",
    module,
    serving_default=traced(lambda x: {"y": x * module.factor}, x=rows),
    both=traced(lambda a, b: {"sum": a + b, "difference": a - b}, a=rows, b=rows),
)
save("one_signature", module, only=traced(lambda x: {"y": x * module.factor}, x=rows))
save("sized", tf.Module(), serving_default=traced(lambda x: {"y": tf.where(x > 0)}, x=rows))

counter = tf.Module()
counter.total = tf.Variable(0)
save("counter", counter, serving_default=traced(lambda x: {"y": x * counter.total.assign_add(1)}, x=([1], tf.int32)))

text = tf.Module()
text.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), -1)
save(
    "text",
    text,
    serving_default=traced(lambda x: {"id": text.table.lookup(x), "same": x, "loud": x + "!"}, x=([None], tf.string)),
    unzip=traced(lambda x: {"y": tf.io.decode_compressed(x, "GZIP")}, x=([None], tf.string)),
    number=traced(lambda x: {"y": tf.strings.to_number(x)}, x=([None], tf.string)),
)

types = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64".split()
save("types", tf.Module(), serving_default=traced(lambda **inputs: inputs, **{name: ([2], name) for name in types}))

keras.utils.set_random_seed(0)
layers = [keras.Input([3], name="x"), keras.layers.Dense(4, "relu"), keras.layers.BatchNormalization()]
network = keras.Sequential([*layers, keras.layers.Dense(2)])
network.export(folder / "keras/model.savedmodel", verbose=False)
network.save(folder / "model.keras")
network.save(folder / "model.h5")
(folder / "lite").mkdir()
lite = tf.lite.TFLiteConverter.from_saved_model(str(folder / "keras/model.savedmodel")).convert()
(folder / "lite/model.tflite").write_bytes(lite)
expected = network(np.float32([[1, -2, 3]])).numpy()[0].tolist()

# As TensorFlow 1 saved them: graphs by tag, with assets and the initialiser in collections.
builder = v1.saved_model.Builder(str(folder / "tags/model.savedmodel"))
for tags, offset in ((["serve"], 10), (["serve", "gpu"], 20), (["eval"], 30)):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [None])
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), -1)
        y = table.lookup(x) + v1.get_variable("base", initializer=np.int64(100), use_resource=False) + offset
        session.run(v1.global_variables_initializer())
        graph = {
            "signature_def_map": {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})},
            "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            "main_op": v1.tables_initializer(),
        }
        if offset == 10:
            builder.add_meta_graph_and_variables(session, tags, **graph)
        else:
            builder.add_meta_graph(tags, **graph)
builder.save()
# Only the copies in the models' assets are left.
words.unlink()

with tf.Graph().as_default() as graph:
    x = v1.placeholder(tf.float32, [None, 2], "x")
    scaled = tf.multiply(x, v1.placeholder_with_default([2.0], [1], "factor"), "scaled")
    tf.add(scaled, v1.placeholder(tf.float32, [None, 2], "offset"), "y")
    tf.math.top_k(x, name="top")
write_graph("graph", graph)

with tf.Graph().as_default() as graph:
    tf.multiply(v1.placeholder(tf.float32, None, "x"), v1.get_variable("factor", initializer=5.0), "y")
    v1.global_variables_initializer()
write_graph("uninitialised", graph)

# As a training job leaves them: nodes that name its devices, in the graph and in a function.
with tf.Graph().as_default() as graph:

    @tf.function
    def triple(x):
        with tf.device("/device:GPU:2"):
            return x * 3

    x = v1.placeholder(tf.float32, [None, 2], "x")
    with tf.device("/job:ps/task:1/cpu:0"):
        shifted = x + 1
    with tf.device("/device:GPU:1"):
        tf.negative(triple(shifted), "y")
write_graph("placed", graph)

print(json.dumps(expected))
