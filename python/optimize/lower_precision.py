"""Converts an FP32 ONNX model to FP16 or int8, with ONNX Runtime's tools."""

import math
import os
import platform
from pathlib import Path

import numpy as np
import onnx
import onnx_files
from conversion_job import ConversionJob, Converted
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

QUANTIZED_OPERATORS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits"}
PRODUCTS = ["MatMul", "Gemm"]

# The oldest opset whose quantization has a scale for each channel.
MIN_OPSET = 13


class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Gives the samples a range at a time, since the calibrator holds every activation of those that it is given."""

    def __init__(self, job: ConversionJob, rows: int | None) -> None:
        self.job = job
        # A first axis that is fixed only in the file is a batch axis, which the server fills.
        self.rows = rows if all(tensor["dims"][:1] == [-1] for tensor in job.inputs) else None
        self.set_range(0, len(self))

    def __len__(self) -> int:
        return len(self.job.samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.indices = iter(range(start_index, end_index))

    def get_next(self) -> dict[str, np.ndarray] | None:
        index = next(self.indices, None)
        names = [tensor["name"] for tensor in self.job.inputs]
        return None if index is None else dict(zip(names, self.job.load_sample(index, self.rows), strict=True))


def count_weights(model: onnx.ModelProto, operators: list[str]) -> int:
    """The number of FP32 weights that these operators read."""
    used = {name for node in model.graph.node if node.op_type in operators for name in node.input}
    floats = (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT)
    return sum(math.prod(each.dims) for each in floats if each.name in used)


def simplify(model: onnx.ModelProto) -> str:
    """Folds constants and normalization layers into the weights, which quantizing needs first."""
    if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < MIN_OPSET:
        model = onnx.version_converter.convert_version(model, MIN_OPSET)
    upgraded, simplified = os.path.abspath("upgraded.onnx"), os.path.abspath("simplified.onnx")
    is_large = onnx_files.is_large(model)
    onnx_files.save(model, upgraded)
    quantization.quant_pre_process(
        upgraded, simplified, skip_symbolic_shape=True, skip_optimization=is_large, save_as_external_data=is_large
    )
    return simplified


def may_saturate() -> bool:
    """Whether this CPU sums 8-bit products in 16 bits, as x86 does without VNNI. Weights must then keep to 7 bits."""
    cpu = Path("/proc/cpuinfo")
    return platform.machine() == "x86_64" and not (cpu.exists() and "vnni" in cpu.read_text())


def quantize_in_blocks(model: onnx.ModelProto, block_size: int) -> onnx.ModelProto:
    """Gives each block of a row its own scale, so that rows stay independent and an outlier spoils little."""
    # Accuracy level 4 multiplies in int8.
    quantizer = MatMulNBitsQuantizer(model, bits=8, block_size=block_size, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantized: onnx.ModelProto = quantizer.model.model
    return quantized


def convert(job: ConversionJob) -> Converted:
    model = onnx.load(job.source["path"])
    path = job.file("model.onnx")
    operators = {node.op_type for node in model.graph.node}
    if operators & QUANTIZED_OPERATORS or count_weights(model, list(operators)) == 0:
        return {}
    if job.conversion == "onnx-fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        half = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
        half.topological_sort()
        onnx_files.save(half.model, path)
        return {"path": path}

    is_large, rows = onnx_files.is_large(model), onnx_files.fixed_rows(model)
    source = simplify(model)
    model = onnx.load(source)
    is_convolutional = count_weights(model, ["Conv", "ConvTranspose"]) > count_weights(model, PRODUCTS)
    if job.conversion in ("onnx-int8", "onnx-int8-symmetric"):
        # TensorRT takes only signed, symmetric values, and biases in FP32.
        is_symmetric = job.conversion == "onnx-int8-symmetric"
        quantization.quantize_static(
            source,
            path,
            CalibrationReader(job, rows),
            # A transformer's other activations have outliers that 8 bits cannot hold.
            op_types_to_quantize=["Conv", *PRODUCTS] if is_symmetric or not is_convolutional else None,
            per_channel=True,
            reduce_range=not is_symmetric and may_saturate(),
            activation_type=QuantType.QInt8 if is_symmetric else QuantType.QUInt8,
            use_external_data_format=is_large,
            extra_options={
                "ActivationSymmetric": is_symmetric,
                "QuantizeBias": not is_symmetric,
                "MatMulConstBOnly": True,
                "OpTypesToExcludeOutputQuantization": [] if is_convolutional else PRODUCTS,
                "CalibStridedMinMax": 1,
            },
        )
    elif is_convolutional or count_weights(model, PRODUCTS) == 0:
        return {}
    elif job.conversion == "onnx-int8-dynamic":
        weights = {each.name: each.dims for each in model.graph.initializer if len(each.dims) == 2}
        shapes = {node.name: weights.get(node.input[1]) for node in model.graph.node if node.op_type == "MatMul"}
        # The input of a layer that narrows has outliers, which one scale for the whole tensor cannot hold.
        narrowing = [name for name, shape in shapes.items() if shape and shape[0] > shape[1]]
        partly = os.path.abspath("partly.onnx")
        quantization.quantize_dynamic(
            source,
            partly,
            ["MatMul"],
            per_channel=True,
            reduce_range=may_saturate(),
            nodes_to_exclude=narrowing,
            use_external_data_format=is_large,
        )
        model = quantize_in_blocks(onnx.load(partly), 128)
        if all(node.op_type != "DynamicQuantizeLinear" for node in model.graph.node):
            return {}
        onnx_files.save(model, path)
    else:
        model = quantize_in_blocks(model, 32)
        if all(node.op_type != "MatMulNBits" for node in model.graph.node):
            return {}
        onnx_files.save(model, path)
    return {"path": path}
