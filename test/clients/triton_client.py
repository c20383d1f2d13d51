"""Triton's own clients, unchanged, against the example repository in explicit mode.

Usage: SCENARIO PROTOCOL ADDRESS SAMPLES, where SAMPLES is the file that sample_data.py saves.
"""

import asyncio
import importlib
import inspect
import json
import os
import queue
import sys
from pathlib import Path

import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, shared_memory

scenario, protocol, address, samples_file = sys.argv[1:]
is_http = protocol.startswith("http")
api = importlib.import_module(f"tritonclient.{protocol}")
as_json = {} if is_http else {"as_json": True}

samples = np.load(samples_file)
flowers = samples["flowers"]
images = samples["images"]


def tensor(name, array, **how):
    described = api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [described.set_data_from_numpy(array, **how)]


def species(result):
    return result.as_numpy("probabilities").argmax(1).tolist()


def check_guesses(results):
    assert np.mean([species(result)[0] for result in results] == samples["digits"]) > 0.95


async def done(call):
    """So that one scenario serves the blocking clients and the asyncio ones."""
    return await call if inspect.isawaitable(call) else call


async def refusal(call):
    try:
        await done(call())
    except InferenceServerException as error:
        return error.status(), error.message()
    raise AssertionError("the call succeeded")


async def inference(client):
    assert await done(client.is_server_live()) and await done(client.is_server_ready())
    assert await done(client.is_model_ready("iris", "1")) and not await done(client.is_model_ready("absent"))
    assert "binary_tensor_data" in (await done(client.get_server_metadata(**as_json)))["extensions"]
    [described] = (await done(client.get_model_metadata("iris", **as_json)))["inputs"]
    assert (described["name"], [int(size) for size in described["shape"]]) == ("measurements", [-1, 4])
    config = await done(client.get_model_config("iris", **as_json))
    assert config.get("config", config)["max_batch_size"] == 64

    codings = (
        ["request_compression_algorithm", "response_compression_algorithm"] if is_http else ["compression_algorithm"]
    )
    for how in [{"binary_data": True}, {"binary_data": False}] if is_http else [{}]:
        for coding in (None, "gzip", "deflate"):
            options = {"outputs": [api.InferRequestedOutput("probabilities", **how)], **dict.fromkeys(codings, coding)}
            result = await done(client.infer("iris", tensor("measurements", flowers, **how), request_id="a", **options))
            assert species(result) == [0, 1, 2] and result.get_response(**as_json)["id"] == "a"

    top = [api.InferRequestedOutput("probabilities", class_count=1)]
    classes = (await done(client.infer("iris", tensor("measurements", flowers), outputs=top))).as_numpy("probabilities")
    assert [found.decode().split(":")[2] for [found] in classes] == list(samples["species"])

    texts = np.array([["é".encode()], [b""], [b"\xff\x00"]], dtype=object)
    assert ((await done(client.infer("text_echo", tensor("INPUT0", texts)))).as_numpy("OUTPUT0") == texts).all()

    status, message = await refusal(lambda: client.infer("iris", tensor("measurements", flowers.astype(np.float64))))
    assert status == ("400" if is_http else "StatusCode.INVALID_ARGUMENT"), status
    assert "'measurements' data-type is 'FP64'" in message, message
    assert "Request for unknown model" in (await refusal(lambda: client.get_model_metadata("absent")))[1]


async def concurrency(client):
    requests = [tensor("pixels", image[None]) for image in images]
    if protocol.endswith("aio"):
        check_guesses(await asyncio.gather(*(client.infer("digits", request) for request in requests)))
    elif is_http:
        check_guesses([call.get_result() for call in [client.async_infer("digits", request) for request in requests]])
    else:
        slots = [queue.Queue() for _ in requests]
        for request, slot in zip(requests, slots, strict=True):
            client.async_infer("digits", request, lambda result, error, slot=slot: slot.put(result or error))
        check_guesses([slot.get(timeout=60) for slot in slots])
    [stats] = (await done(client.get_inference_statistics("digits", **as_json)))["model_stats"]
    assert int(stats["inference_count"]) == 200


async def streaming(client):
    requests = [{"model_name": "digits", "inputs": tensor("pixels", image[None])} for image in images]
    requests.insert(100, {**requests[0], "model_name": "absent"})
    if protocol.endswith("aio"):

        async def produce():
            for request in requests:
                yield request

        replies = [reply async for reply in client.stream_infer(produce())]
    else:
        replies = []
        client.start_stream(lambda result, error: replies.append((result, error)))
        for request in requests:
            client.async_stream_infer(**request)
        client.stop_stream()
    assert "Request for unknown model" in replies.pop(100)[1].message()
    check_guesses([result for result, _ in replies])


async def memory(client):
    key = f"/nereid-test-{os.getpid()}"
    region = shared_memory.create_shared_memory_region("both", key, 128)
    try:
        shared_memory.set_shared_memory_region(region, [flowers])
        await done(client.register_system_shared_memory("both", key, 128))
        assert "both" in json.dumps(await done(client.get_system_shared_memory_status(**as_json)))
        source, target = api.InferInput("measurements", [3, 4], "FP32"), api.InferRequestedOutput("probabilities")
        source.set_shared_memory("both", flowers.nbytes)
        target.set_shared_memory("both", 36, offset=64)
        result = await done(client.infer("iris", [source], outputs=[target]))
        assert [int(size) for size in result.get_response(**as_json)["outputs"][0]["shape"]] == [3, 3]
        assert shared_memory.get_contents_as_numpy(region, np.float32, [3, 3], 64).argmax(1).tolist() == [0, 1, 2]
        await done(client.unregister_system_shared_memory())
        await done(client.unregister_cuda_shared_memory())
        assert not await done(client.get_system_shared_memory_status(**as_json))
        assert not await done(client.get_cuda_shared_memory_status(**as_json))
    finally:
        shared_memory.destroy_shared_memory_region(region)


async def control(client):
    await done(client.unload_model("iris"))
    index = await done(client.get_model_repository_index(**as_json))
    states = {entry["name"]: entry["state"] for entry in (index if is_http else index["models"])}
    assert states == {"digits": "READY", "iris": "UNAVAILABLE", "text_echo": "READY"}, states

    await done(client.load_model("iris", config=json.dumps({"backend": "onnxruntime", "max_batch_size": 2})))
    assert "must be <= 2" in (await refusal(lambda: client.infer("iris", tensor("measurements", flowers))))[1]
    await done(client.unload_model("iris"))
    await done(client.load_model("iris"))
    files = {"file:4/model.onnx": Path("model_repository/iris/1/model.onnx").read_bytes()}
    await done(client.load_model("sent", config='{"backend": "onnxruntime"}', files=files))
    for name, version in (("iris", "1"), ("sent", "4")):
        assert species(await done(client.infer(name, tensor("measurements", flowers), version))) == [0, 1, 2]

    await done(client.update_trace_settings("iris", {"trace_rate": "7"}))
    assert '"7"' in json.dumps(await done(client.get_trace_settings("iris", **as_json)))
    await done(client.update_log_settings({"log_verbose_level": 1}))
    settings = await done(client.get_log_settings(**as_json))
    assert settings.get("settings", settings)["log_verbose_level"] in (1, {"uint32_param": 1})


async def main():
    client = api.InferenceServerClient(address, **({"concurrency": 8} if protocol == "http" else {}))
    await globals()[scenario](client)
    await done(client.close())
    print("passed")


asyncio.run(main())
