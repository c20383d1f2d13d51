"""Trains and writes the example models in model_repository/. It needs numpy, onnx and scikit-learn."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

REPOSITORY = Path(__file__).resolve().parent.parent / "model_repository"

IRIS_CONFIG = """\
# The tensors are read from the model file. This adds what the file cannot say.
max_batch_size: 64
dynamic_batching { }
output { name: "probabilities" label_filename: "labels.txt" }
"""

ECHO_CONFIG = """\
# Returns its input. The identity backend needs no model file.
backend: "identity"
max_batch_size: 8
input { name: "INPUT0" data_type: TYPE_STRING dims: [ 1 ] }
output { name: "OUTPUT0" data_type: TYPE_STRING dims: [ 1 ] }
"""


def write(path: str, content: str | bytes) -> None:
    file = REPOSITORY / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)


def write_classifier(name: str, input_name: str, features: NDArray[np.float64], classes: NDArray[np.int64]) -> None:
    train_x, test_x, train_y, test_y = train_test_split(features, classes, random_state=0, stratify=classes)
    fitted = LogisticRegression(max_iter=10_000).fit(train_x, train_y)
    print(f"{name}: {fitted.score(test_x, test_y):.1%} of {len(test_y)} held-out samples are right")

    class_count, feature_count = fitted.coef_.shape
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", [input_name, "weights", "bias"], ["scores"], transB=1),
            helper.make_node("Softmax", ["scores"], ["probabilities"]),
        ],
        name,
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, ["batch", feature_count])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", class_count])],
        [
            numpy_helper.from_array(fitted.coef_.astype(np.float32), "weights"),
            numpy_helper.from_array(fitted.intercept_.astype(np.float32), "bias"),
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model)
    write(f"{name}/1/model.onnx", model.SerializeToString())


def main() -> None:
    iris, digits = load_iris(), load_digits()
    write_classifier("iris", "measurements", iris.data, iris.target)
    write("iris/labels.txt", "".join(f"{name}\n" for name in iris.target_names))
    write("iris/config.pbtxt", IRIS_CONFIG)
    write_classifier("digits", "pixels", digits.data, digits.target)
    write("text_echo/config.pbtxt", ECHO_CONFIG)
    write("text_echo/1/README.md", "A model needs a version folder, even with nothing to put in it.\n")


if __name__ == "__main__":
    main()
