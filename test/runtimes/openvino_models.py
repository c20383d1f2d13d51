"""Saves small OpenVINO models, each as a version folder."""

import re
import sys
from pathlib import Path

import numpy as np
import openvino as ov
import openvino.opset13 as ops

folder = Path(sys.argv[1])


def save(name: str, shape: list[int], compute, layout: str = "", outputs: tuple[str, ...] = ("y",)) -> None:
    x = ops.parameter(shape, np.float32, name="x")
    x.output(0).set_names({"x"})
    if layout:
        x.set_layout(ov.Layout(layout))
    y = compute(x)
    y.output(0).set_names(set(outputs))
    ov.save_model(ov.Model([y], [x]), folder / name / "model.xml", compress_to_fp16=False)


def double(x):
    return ops.multiply(x, np.float32(2))


def weigh(x):
    return ops.matmul(x, np.float32([[1], [10]]), False, False)


def add_positions(x):
    """As a text encoder does. It fails for rows of more than four."""
    length = ops.gather(ops.shape_of(x), np.int64([1]), 0)
    positions = ops.slice(np.float32([[10, 20, 30, 40]]), np.int64([0]), length, np.int64([1]), np.int64([1]))
    return ops.add(ops.softmax(x, 1), positions)


save("positions", [-1, -1], add_positions)
save("dynamic", [-1, -1], double)
save("static", [1, 2], weigh)
save("marked", [1, 2], weigh, layout="NC")
save("rigid", [2, 2], lambda x: double(ops.reshape(x, [2, 2], False)), layout="NC")
save("resizable", [1, 2], double)
save("aliased", [1, 2], double, outputs=("/Mul_output_0", "y"))
save("nameless", [1, 2], double, outputs=())
save("sized", [-1, 2], lambda x: ops.transpose(ops.non_zero(x), [1, 0]))
save("reshaping", [-1], lambda x: ops.reshape(x, [-1, 2], False))
save("picky", [-1, 2], lambda x: ops.reshape(x, ops.convert(ops.reduce_max(x, [0]), "i64"), True))
save("table", [1], lambda x: ops.gather(np.arange(200_000, dtype=np.float32), ops.convert(x, "i32"), 0))
save("wide", [1, 256], lambda x: ops.matmul(x, np.eye(256, dtype=np.float32), False, False))

x = ops.parameter([1, 2], np.float32, name="x")
x.output(0).set_names({"x"})
before = ops.read_value(ops.constant(np.zeros((1, 2), np.float32)), "total")
total = ops.add(before, x)
total.output(0).set_names({"y"})
ov.save_model(ov.Model([ops.result(total)], [ops.assign(total, "total")], [x]), folder / "summing/model.xml")

# As older releases saved it. This one makes up a name.
nameless = folder / "nameless/model.xml"
nameless.write_text(re.sub(r' (output_)?names="Result_\d+"', "", nameless.read_text()))
