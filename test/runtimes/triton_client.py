"""Triton's own HTTP client, unchanged, against the example repository."""

import sys

import numpy as np
import tritonclient.http as http
from sklearn.datasets import load_digits, load_iris
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

client = http.InferenceServerClient(sys.argv[1], concurrency=8)


def tensor(name, array, binary=True):
    described = http.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [described.set_data_from_numpy(array, binary_data=binary)]


def refusal(call):
    try:
        call()
    except InferenceServerException as error:
        return error.status(), error.message()
    raise AssertionError("the call succeeded")


assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("iris", "1")
assert not client.is_model_ready("absent")
assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
assert client.get_model_metadata("iris")["inputs"] == [{"name": "measurements", "datatype": "FP32", "shape": [-1, 4]}]
assert client.get_model_config("iris")["max_batch_size"] == 64

iris = load_iris()
flowers = iris.data[::50].astype(np.float32)
for binary in (True, False):
    for coding in (None, "gzip", "deflate"):
        result = client.infer(
            "iris",
            tensor("measurements", flowers, binary),
            outputs=[http.InferRequestedOutput("probabilities", binary_data=binary)],
            request_id="mine",
            request_compression_algorithm=coding,
            response_compression_algorithm=coding,
        )
        assert result.as_numpy("probabilities").argmax(1).tolist() == [0, 1, 2]
        assert result.get_response()["id"] == "mine"

top = [http.InferRequestedOutput("probabilities", class_count=1)]
classes = client.infer("iris", tensor("measurements", flowers), outputs=top).as_numpy("probabilities")
assert [found.decode().split(":")[2] for [found] in classes] == list(iris.target_names)

texts = np.array([["é".encode()], [b""], [b"\xff\x00"]], dtype=object)
assert (client.infer("text_echo", tensor("INPUT0", texts)).as_numpy("OUTPUT0") == texts).all()

digits = load_digits()
images = digits.data[:200].astype(np.float32)
calls = [client.async_infer("digits", tensor("pixels", image[None])) for image in images]
guesses = [call.get_result().as_numpy("probabilities").argmax() for call in calls]
assert np.mean(guesses == digits.target[:200]) > 0.95
assert client.get_inference_statistics("digits")["model_stats"][0]["inference_count"] == 200

status, message = refusal(lambda: client.infer("iris", tensor("measurements", flowers.astype(np.float64))))
assert status == "400" and "'measurements' data-type is 'FP64'" in message, message
assert "Request for unknown model" in refusal(lambda: client.get_model_metadata("absent"))[1]
print("all answered")
