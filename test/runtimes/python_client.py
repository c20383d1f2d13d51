"""Calls the models of python.test.ts with tritonclient, and prints what came back."""

import json
import queue
import sys

import numpy as np
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

numbers = np.arange(6).reshape(2, 3)
arrays = [numbers.astype(code) for code in "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()]
arrays.append(np.array([[b"", b"\0\xff\0", "한".encode()]], object))


def tensor(module, name, array):
    return module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)


named = {np_to_triton_dtype(array.dtype).replace("BYTES", "STRING"): array for array in arrays}
for module, address in zip([http, grpc], sys.argv[1:], strict=True):
    client = module.InferenceServerClient(address)
    for sent in [named, {name: array[:0] for name, array in named.items() if name != "STRING"}]:
        result = client.infer("transpose", [tensor(module, name, array) for name, array in sent.items()])
        for name, array in sent.items():
            np.testing.assert_array_equal(result.as_numpy(f"{name}_out"), array.T, strict=True)

two = [tensor(grpc, "x", np.array([2], np.float32))]
replies = queue.Queue()
client.start_stream(lambda result, error: replies.put((result, error)))
client.async_stream_infer("count", two, parameters={"who": "me", "loud": True})
stream = []
while not stream or not isinstance(stream[-1], str):
    result, error = replies.get()
    if error:
        stream.append(error.message())
        continue
    given = result.get_response().parameters.items()
    own = {key: getattr(value, value.WhichOneof("parameter_choice")) for key, value in given if "triton" not in key}
    stream.append([float(result.as_numpy("y")[0]), own])
client.stop_stream()

try:
    refusal = client.infer("refuse", two)
except InferenceServerException as error:
    refusal = error.status()

print(json.dumps({"types": len(named), "stream": stream, "refusal": refusal}))
