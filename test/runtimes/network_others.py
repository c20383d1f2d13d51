"""Saves the network of network_torch.py as OpenVINO IR and as a SavedModel, and prints what each makes of it."""

import json
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import tensorflow as tf

repository, scratch = map(Path, sys.argv[1:])
saved = np.load(scratch / "network.npz")

ir = repository / "openvino/1/model.xml"
ov.save_model(ov.convert_model(repository / "onnx/1/model.onnx"), ir, compress_to_fp16=False)
compiled = ov.compile_model(ir, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


class Network(tf.Module):
    def __init__(self) -> None:
        self.kernel = tf.Variable(saved["0.weight"].transpose(2, 3, 1, 0))
        self.matrix = tf.Variable(saved["4.weight"].T)
        self.biases = [tf.Variable(saved["0.bias"]), tf.Variable(saved["4.bias"])]

    @tf.function(input_signature=[tf.TensorSpec([None, 3, 16, 16], name="image")])
    def __call__(self, image: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.nn.conv2d(tf.transpose(image, [0, 2, 3, 1]), self.kernel, 1, "VALID") + self.biases[0]
        pooled = tf.transpose(tf.nn.max_pool2d(tf.nn.relu(features), 2, 2, "VALID"), [0, 3, 1, 2])
        return {"scores": tf.reshape(pooled, [-1, 8 * 7 * 7]) @ self.matrix + self.biases[1]}


network = Network()
tf.saved_model.save(network, repository / "tensorflow/1/model.savedmodel", signatures=network.__call__)
with_xla = tf.function(network.__call__, input_signature=network.__call__.input_signature, jit_compile=True)
tf.saved_model.save(network, repository / "xla/1/model.savedmodel", signatures=with_xla)

answers = {
    "openvino": compiled(saved["images"])["scores"].tolist(),
    "tensorflow": network(saved["images"])["scores"].numpy().tolist(),
    "xla": with_xla(saved["images"])["scores"].numpy().tolist(),
}
print(json.dumps(answers))
