"""Scenarios for tensorrtserver, the old API's client: old_client.py SCENARIO http|grpc|grpc-stream HOST:PORT"""

import os
import queue
import sys
import warnings

import numpy as np
from tensorrtserver import api, shared_memory
from tensorrtserver.api import model_config_pb2, server_status_pb2

# The client's own use of numpy.
warnings.simplefilter("ignore", DeprecationWarning)

scenario, way, address = sys.argv[1:]
SERVER = (address, api.ProtocolType.from_str(way.removesuffix("-stream")))
RAW, CLASS = api.InferContext.ResultFormat.RAW, api.InferContext.ResultFormat.CLASS
BOTH = {"OUTPUT0": RAW, "OUTPUT1": RAW}
COUNT, ONES = np.arange(16, dtype=np.int32), np.ones(16, dtype=np.int32)
ONE_ROW = {"INPUT0": [COUNT], "INPUT1": [ONES]}


def connect(model: str, **options: int) -> api.InferContext:
    return api.InferContext(*SERVER, model, streaming=way == "grpc-stream", **options)


def status_of(model: str | None) -> server_status_pb2.ServerStatus:
    return api.ServerStatusContext(*SERVER, model).get_server_status()


def refusal(call, *arguments) -> str:
    try:
        call(*arguments)
    except api.InferenceServerException as error:
        return error.message()
    raise AssertionError("the call succeeded")


def print_sums(model: str, convert) -> None:
    outputs = connect(model).run({"INPUT0": [convert(COUNT)], "INPUT1": [convert(ONES)]}, BOTH, 1)
    for a, b, total, difference in zip(COUNT, ONES, outputs["OUTPUT0"][0], outputs["OUTPUT1"][0], strict=True):
        print(f"{a} + {b} = {int(total)}\n{a} - {b} = {int(difference)}")


def simple() -> None:
    print_sums("simple", np.asarray)


def simple_string() -> None:
    print_sums("simple_string", lambda numbers: numbers.astype(str).astype(object))


def status() -> None:
    health = api.ServerHealthContext(*SERVER)
    assert health.is_live() and health.is_ready()
    connect("simple").run({"INPUT0": [COUNT] * 2, "INPUT1": [ONES] * 2}, BOTH, 2)
    server = status_of(None)
    assert server.ready_state == server_status_pb2.SERVER_READY
    assert {"simple", "simple_string"} < set(server.model_status)
    ((name, model),) = status_of("simple").model_status.items()
    assert (name, model.config.max_batch_size) == ("simple", 8)
    tensors = [(tensor.name, tensor.data_type, tensor.dims) for tensor in model.config.input]
    assert tensors == [(f"INPUT{n}", model_config_pb2.TYPE_INT32, [16]) for n in (0, 1)]
    version = model.version_status[1]
    assert version.ready_state == server_status_pb2.MODEL_READY
    assert (version.model_execution_count, version.model_inference_count) == (1, 2)
    assert version.infer_stats[2].success.count == 1


def batches() -> None:
    context, finished = connect("simple", model_version=1), queue.Queue()
    for rows in range(1, 9):
        inputs = {"INPUT0": [COUNT * row for row in range(rows)], "INPUT1": [ONES * rows] * rows}
        context.async_run(lambda _, request, rows=rows: finished.put((request, rows)), inputs, BOTH, rows)
    for request, rows in [finished.get(timeout=60) for _ in range(8)]:
        outputs = context.get_async_run_results(request)
        assert np.array_equal(outputs["OUTPUT0"], [COUNT * row + rows for row in range(rows)])
        assert np.array_equal(outputs["OUTPUT1"], [COUNT * row - rows for row in range(rows)])

    words = [np.array(row, dtype=object) for row in (["", "é\n", "three"], ["a", "b", "c"])]
    echoed = connect("words").run({"x": words}, {"y": RAW}, 2)["y"]
    assert [[word.decode() for word in row] for row in echoed] == [list(row) for row in words]
    large = np.arange(1 << 20, dtype=np.float32)
    assert np.array_equal(connect("floats").run({"x": [large]}, {"y": RAW}, 1)["y"], [large])


def classes() -> None:
    inputs = {"INPUT0": [COUNT, -COUNT], "INPUT1": [ONES, ONES]}
    outputs = connect("labelled").run(inputs, {"OUTPUT0": (CLASS, 2), "OUTPUT1": RAW}, 2)
    assert outputs["OUTPUT0"] == [[(15, 16, ""), (14, 15, "")], [(0, 1, "zero: none"), (1, 0, "één")]]
    assert np.array_equal(outputs["OUTPUT1"], [COUNT - 1, -COUNT - 1])


def errors() -> None:
    assert "unknown model: 'absent'" in refusal(connect, "absent")
    assert "version 7" in refusal(connect("simple", model_version=7).run, ONE_ROW, BOTH, 1)
    lookup = connect("lookup")
    assert "out of data bounds" in refusal(lookup.run, {"x": [np.array([7])]}, {"y": RAW}, 1)
    assert lookup.run({"x": [np.array([2])]}, {"y": RAW}, 1)["y"][0].tolist() == [30]


def control() -> None:
    assert "simple" in [model.name for model in api.ModelRepositoryContext(*SERVER).get_model_repository_index().models]
    context, models = connect("simple"), api.ModelControlContext(*SERVER)
    models.unload("simple")
    assert (
        status_of("simple").model_status["simple"].version_status[1].ready_state == server_status_pb2.MODEL_UNAVAILABLE
    )
    assert "unknown model" in refusal(context.run, ONE_ROW, BOTH, 1)
    models.load("simple")
    assert np.array_equal(context.run(ONE_ROW, BOTH, 1)["OUTPUT0"], [COUNT + 1])
    assert "absent" in refusal(models.load, "absent")


def memory() -> None:
    regions = api.SharedMemoryControlContext(*SERVER)
    keys = {name: f"/nereid-test-{os.getpid()}-{name}" for name in ("in", "out")}
    source, target = (shared_memory.create_shared_memory_region(name, key, 64) for name, key in keys.items())
    try:
        shared_memory.set_shared_memory_region(source, [COUNT])
        regions.register(source)
        regions.register(target)
        listed = regions.get_shared_memory_status().shared_memory_region
        assert {region.name: region.system_shared_memory.shared_memory_key for region in listed} == keys
        inputs = {"INPUT0": source, "INPUT1": [ONES]}
        outputs = connect("simple").run(inputs, {"OUTPUT0": (RAW, target), "OUTPUT1": RAW}, 1)
        assert np.array_equal(outputs["OUTPUT0"], [COUNT + 1]) and np.array_equal(outputs["OUTPUT1"], [COUNT - 1])
        regions.unregister(source)
        assert [region.name for region in regions.get_shared_memory_status().shared_memory_region] == ["out"]
        regions.unregister_all()
        assert not regions.get_shared_memory_status().shared_memory_region
    finally:
        shared_memory.destroy_shared_memory_region(source)
        shared_memory.destroy_shared_memory_region(target)


if scenario == "checks":
    for check in (status, batches, classes, errors, control, memory):
        check()
        print(check.__name__)
else:
    {"simple": simple, "simple_string": simple_string}[scenario]()
