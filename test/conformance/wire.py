"""Writes inference requests and reads their replies, as JSON, as binary tensors and as gRPC."""

from __future__ import annotations

import json
import struct
from typing import Any, NamedTuple

GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"
GRPC_PREFIX = struct.Struct(">BI")
LENGTH_HEADER = "inference-header-content-length"


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: list[int]
    values: list[Any]

    def raw(self) -> bytes:
        code = {"INT32": "i", "INT64": "q", "FP32": "f"}[self.datatype]
        return struct.pack(f"<{len(self.values)}{code}", *self.values)


def varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number: int, data: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(data)) + data


def read_varint(message: bytes, at: int) -> tuple[int, int]:
    """The integer that starts at `at`, and where it ends."""
    if message[at] < 128:
        return message[at], at + 1
    rest, end = read_varint(message, at + 1)
    return rest << 7 | message[at] & 127, end


def read_fields(message: bytes, number: int) -> list[bytes]:
    """Each value of a length-delimited field, in a protobuf message that has no fixed-width fields."""
    found, at = [], 0
    while at < len(message):
        tag, at = read_varint(message, at)
        value, at = read_varint(message, at)
        if tag & 7 == 2:
            if tag >> 3 == number:
                found.append(message[at : at + value])
            at += value
    return found


def encode(model: str, inputs: list[Tensor], encoding: str) -> tuple[bytes, dict[str, str]]:
    """The request body and its headers."""
    if encoding == "grpc":
        message = field(1, model.encode())
        for x in inputs:
            shape = b"".join(map(varint, x.shape))
            message += field(5, field(1, x.name.encode()) + field(2, x.datatype.encode()) + field(3, shape))
        message += b"".join(field(7, x.raw()) for x in inputs)
        return GRPC_PREFIX.pack(0, len(message)) + message, {"content-type": "application/grpc", "te": "trailers"}
    binary = encoding == "binary"
    described = [
        {"name": x.name, "datatype": x.datatype, "shape": x.shape}
        | ({"parameters": {"binary_data_size": len(x.raw())}} if binary else {"data": x.values})
        for x in inputs
    ]
    request = {"inputs": described} | ({"parameters": {"binary_data_output": True}} if binary else {})
    head = json.dumps(request, separators=(",", ":")).encode()
    if not binary:
        return head, {"content-type": "application/json"}
    return head + b"".join(x.raw() for x in inputs), {LENGTH_HEADER: str(len(head))}


def decode(body: bytes, headers: dict[str, str], encoding: str) -> dict[str, bytes]:
    """The bytes of each of a reply's outputs, by name. An error has none."""
    if encoding == "grpc":
        message = body[GRPC_PREFIX.size :]
        names = [read_fields(output, 1)[0].decode() for output in read_fields(message, 5)]
        return dict(zip(names, read_fields(message, 6), strict=True))
    at = int(headers.get(LENGTH_HEADER, len(body)))
    outputs = {}
    for x in json.loads(body[:at]).get("outputs", []):
        if encoding == "json":
            outputs[x["name"]] = Tensor(x["name"], x["datatype"], x["shape"], x["data"]).raw()
        else:
            start, at = at, at + x["parameters"]["binary_data_size"]
            outputs[x["name"]] = body[start:at]
    return outputs
