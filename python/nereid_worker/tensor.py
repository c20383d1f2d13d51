from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from . import dlpack
from .arguments import text
from .channel import Message
from .datatypes import NUMBERS, STORAGE_TYPES, Array, datatype_of, deserialize_bytes_tensor, join_strings
from .errors import TritonModelException
from .payload import MAX_INLINE_BYTES, Buffer, Payload


class Tensor:
    """A tensor in host memory. As in Triton, numbers are read when it is sent, and BYTES when it is made."""

    def __init__(self, name: str, numpy_array: Array) -> None:
        name = text(name)
        if not isinstance(numpy_array, np.ndarray):
            raise TypeError(f"tensor '{name}' needs a NumPy array, got {type(numpy_array).__name__}")
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        datatype = datatype_of(numpy_array.dtype)
        if datatype is None:
            raise TritonModelException(f"tensor '{name}' has NumPy's type {numpy_array.dtype}, which cannot be served")
        self._name = name
        self._datatype = datatype
        self._array = np.asarray(numpy_array, order="C")
        # Models refill one array for each request of a batch, so BYTES cannot wait until the tensor is sent.
        self._serialized = join_strings(self._array) if datatype == "BYTES" else None

    @staticmethod
    def from_dlpack(name: str, tensor: Any) -> Tensor:
        array, datatype = dlpack.import_array(tensor)
        imported = Tensor(name, array)
        imported._datatype = datatype
        return imported

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return NUMBERS[self._datatype]

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> Array:
        if self._datatype == "BF16":
            raise TritonModelException(
                "Tensor dtype is BF16 and cannot be converted to NumPy. Read it with to_dlpack()."
            )
        return self._array

    def to_dlpack(self) -> object:
        return dlpack.export_array(self._array, self._datatype)

    def __dlpack__(self, stream: object = None) -> object:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU, 0

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self._datatype}, {self.shape()})"


def list_tensors(tensors: Iterable[Tensor], role: str) -> list[Tensor]:
    listed = list(tensors)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            # Triton's types, which models catch.
            error = TritonModelException if tensor is None else TypeError
            raise error(f"{role} must hold only pb_utils.Tensor, got {type(tensor).__name__}")
    return listed


def pack_tensor(tensor: Tensor, payload: Payload) -> Message:
    array = tensor._array
    datatype = tensor._datatype
    data: bytes | memoryview
    if datatype == "BYTES":
        data = tensor._serialized or join_strings(array)
    elif array.nbytes <= MAX_INLINE_BYTES:
        # A small array is quicker to copy than to view as bytes.
        data = array.tobytes()
    else:
        data = array.reshape(-1).view(np.uint8).data
    offset = payload.add(data)
    return {"name": tensor._name, "datatype": datatype, "shape": array.shape, "offset": offset, "size": len(data)}


def unpack_tensor(packed: Message, payload: Buffer) -> Tensor:
    """Makes a tensor that the server sent, which needs none of the constructor's checks."""
    tensor = Tensor.__new__(Tensor)
    tensor._name = packed["name"]
    tensor._datatype = datatype = packed["datatype"]
    offset = packed["offset"]
    if datatype == "BYTES":
        data = memoryview(payload)[offset : offset + packed["size"]]
        tensor._array = deserialize_bytes_tensor(data).reshape(packed["shape"])
    else:
        tensor._array = np.ndarray(packed["shape"], STORAGE_TYPES[datatype], payload, offset)
    # BYTES elements are encoded again only if the tensor is sent.
    tensor._serialized = None
    return tensor
