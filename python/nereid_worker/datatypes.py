"""Data types by their protocol names, Triton's numbers and NumPy's types, and the layout of BYTES."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]
else:
    Array = np.ndarray

# In the order of Triton's numbers, from 1.
NUMPY_TYPES: dict[str, Any] = {
    "BOOL": np.bool_,
    "UINT8": np.uint8,
    "UINT16": np.uint16,
    "UINT32": np.uint32,
    "UINT64": np.uint64,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "INT64": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
    "FP64": np.float64,
    "BYTES": np.object_,
}
# NumPy has no BF16, so its bits are kept as integers.
STORAGE_TYPES = {name: np.dtype(numpy_type) for name, numpy_type in {**NUMPY_TYPES, "BF16": np.uint16}.items()}
NUMBERS = {name: number for number, name in enumerate(STORAGE_TYPES, 1)}
NAMES_BY_DTYPE = {np.dtype(numpy_type): name for name, numpy_type in NUMPY_TYPES.items()}

TRITON_STRING_TO_NUMPY = {
    **{"TYPE_" + name.replace("BYTES", "STRING"): numpy_type for name, numpy_type in NUMPY_TYPES.items()},
    "TYPE_BOOL": bool,
}

LENGTH = struct.Struct("<I")


def datatype_of(dtype: np.dtype[Any]) -> str | None:
    return "BYTES" if dtype.kind in "OSUT" else NAMES_BY_DTYPE.get(dtype)


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return next((numpy_type for name, numpy_type in NUMPY_TYPES.items() if NUMBERS[name] == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    return NUMBERS.get(datatype_of(np.dtype(data_type)) or "")


def serialize_byte_tensor(input_tensor: Array) -> bytes | None:
    """Encodes a BYTES tensor, each element after its length. Returns None for an array of numbers."""
    return join_strings(input_tensor) if datatype_of(input_tensor.dtype) == "BYTES" else None


def join_strings(array: Array) -> bytes:
    elements = (item if isinstance(item, bytes) else str(item).encode() for item in array.ravel().tolist())
    return b"".join(part for element in elements for part in (LENGTH.pack(len(element)), element))


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    data = bytes(encoded_tensor)
    end = 0
    elements: list[bytes] = []
    while end < len(data):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(data, end)[0]
        if end > len(data):
            raise ValueError(f"element {len(elements)} of the BYTES data is cut off")
        elements.append(data[start:end])
    return np.array(elements, dtype=np.object_)
