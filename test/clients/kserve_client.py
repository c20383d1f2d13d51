"""KServe's own clients, unchanged, against the example repository: HTTP_URL GRPC_ADDRESS."""

import asyncio
import sys

import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

url, address = sys.argv[1:]
# The first flower of each species in Fisher's data.
flowers = np.array([[5.1, 3.5, 1.4, 0.2], [7.0, 3.2, 4.7, 1.4], [6.3, 3.3, 6.0, 2.5]], np.float32)


def request(binary):
    tensor = InferInput("measurements", [3, 4], "FP32")
    tensor.set_data_from_numpy(flowers, binary_data=binary)
    return InferRequest("iris", [tensor], request_id="a")


def check(response):
    assert (response.id, response.outputs[0].as_numpy().argmax(1).tolist()) == ("a", [0, 1, 2])


async def main():
    v1, v2 = (InferenceRESTClient(RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    for client in (v1, v2):
        assert await client.is_server_live(url) and await client.is_model_ready(url, "iris")
    assert await v2.is_server_ready(url)
    predictions = (await v1.infer(url, {"instances": flowers.tolist()}, model_name="iris"))["predictions"]
    assert np.argmax(predictions, 1).tolist() == [0, 1, 2]

    grpc = InferenceGRPCClient(address)
    assert await grpc.is_server_live() and await grpc.is_server_ready() and await grpc.is_model_ready("iris")
    for binary in (True, False):
        check(await v2.infer(url, request(binary), model_name="iris"))
        check(await grpc.infer(request(binary)))
    for client in (v1, v2, grpc):
        await client.close()
    print("passed")


asyncio.run(main())
